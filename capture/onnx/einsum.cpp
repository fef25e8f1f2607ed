#include <algorithm>
#include <cctype>
#include <ranges>

#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

/// A tensor with a label for each axis. The axes of an ellipsis have the labels 1, 2, 3...
struct Labelled {
  Value value;
  std::string labels;

  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] Shape extents(const std::string& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(value.size(static_cast<int>(labels.find(label))));
    return shape;
  }
  /// With the axes in this order, summed over those that it leaves out.
  [[nodiscard]] Value arranged(const std::string& order) const {
    Axes axes;
    for (const char label : order) axes.push_back(static_cast<int>(labels.find(label)));
    for (const int axis : all_axes(value)) {
      if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
    }
    const Axes summed = axis_range(static_cast<int>(order.size()), value.rank());
    const Value x = permute(value, axes);
    return summed.empty() ? x : x.builder->reduce(Op::Add, x, summed);
  }
};

std::string with_ellipsis(std::string term, std::int64_t axes) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  const auto is_letter = [](unsigned char label) { return std::isalpha(label) != 0; };
  demand(std::ranges::all_of(term, is_letter) && term.size() <= kMostOnnxAxes,
         "its equation is malformed");
  for (char label = 1; dots != std::string::npos && label <= axes; ++label)
    term.insert(dots, 1, label);
  return term;
}

/// With each label once, at its full extent.
Labelled distinct(Call& c, const Labelled& x, const std::map<char, Expr>& extents) {
  std::string labels;
  Shape full, shape;
  for (const char label : x.labels) {
    full.push_back(extents.at(label));
    if (labels.find(label) != std::string::npos) continue;
    labels += label;
    shape.push_back(full.back());
  }
  std::vector<Expr> at;
  for (const char label : x.labels) at.push_back(axes_of(shape)[labels.find(label)]);
  return {reindex(c.expanded(x.value, full), shape, {at}), labels};
}

/// One batched matmul. `later` has the labels that are still needed afterwards.
Labelled contract(Call& c, const Labelled& a, const Labelled& b, const std::string& later) {
  std::string batch, rows, depth, columns;
  const auto stays = [&](char label) { return later.find(label) != std::string::npos; };
  for (const char label : a.labels) {
    if (b.has(label)) (stays(label) ? batch : depth) += label;
    if (!b.has(label) && stays(label)) rows += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label) && stays(label)) columns += label;
  }
  const auto matrices = [&](const Labelled& x, const std::string& first,
                            const std::string& second) {
    return c.reshaped(
        x.arranged(batch + first + second),
        joined(x.extents(batch), {numel(x.extents(first)), numel(x.extents(second))}));
  };
  const Value result = matmul(c, matrices(a, rows, depth), matrices(b, depth, columns));
  return {c.reshaped(cast(result, a.value.dtype()),
                     joined(a.extents(batch + rows), b.extents(columns))),
          batch + rows + columns};
}

Value einsum(Call& c) {
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string inputs = equation.substr(0, arrow) + ",";
  refuse_if(c.input_count() > kMostOnnxAxes, "it has too many operands");
  std::vector<Labelled> operands;
  std::map<char, Expr> extents;
  std::string all;
  for (std::size_t start = 0; start < inputs.size(); start = inputs.find(',', start) + 1) {
    const std::string term = inputs.substr(start, inputs.find(',', start) - start);
    const Value x = c[static_cast<int>(operands.size())];
    const std::string labels = with_ellipsis(term, x.rank() + 3 - std::ssize(term));
    demand(std::ssize(labels) == x.rank(), "{:?} does not fit a tensor of {} axes", term, x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      Expr& extent = extents.try_emplace(labels[axis], 1).first->second;
      extent = c.sizes.common({extent}, {x.size(axis)})[0];
    }
    operands.push_back({x, labels});
    all += labels;
  }
  std::string output = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (const char label : extents | std::views::keys) {
    if (arrow == std::string::npos && label > kMostOnnxAxes && std::ranges::count(all, label) == 1)
      output += label;
  }
  output =
      with_ellipsis(output, std::distance(extents.begin(), extents.upper_bound(kMostOnnxAxes)));
  for (const char label : output)
    demand(extents.contains(label) && std::ranges::count(output, label) == 1,
           "its equation is malformed");

  Labelled result = distinct(c, operands[0], extents);
  for (std::size_t k = 1; k < operands.size(); ++k) {
    std::string later = output;
    for (const Labelled& each : std::span(operands).subspan(k + 1)) later += each.labels;
    result = contract(c, result, distinct(c, operands[k], extents), later);
  }
  return result.arranged(output);
}

}  // namespace

Lowerings einsum_ops() { return {{"Einsum", einsum}}; }

}  // namespace braze::capture::onnx
