#include "capture/onnx/evaluator.h"

#include <algorithm>
#include <ranges>

namespace braze::capture::onnx {
namespace {

constexpr int kDeepest = 200;

std::int64_t count_of(std::span<const Expr> shape) { return numel(shape).constant_term(); }
Value operand_of(Value x, std::size_t k) { return {x.builder, x.node().inputs[k]}; }

}  // namespace

bool is_small(Value x, std::int64_t most) {
  const Shape& shape = x.node().type.shape;
  return std::ranges::all_of(shape, &Expr::is_constant) && count_of(shape) <= most;
}

const Elements* Evaluator::find(Value x) {
  if (!is_small(x) || depth_ == kDeepest) return nullptr;
  if (!found_.contains(x.id)) {
    ++depth_;
    const std::shared_ptr<void> leaving(nullptr, [&](void*) { --depth_; });
    std::optional<Elements> elements = compute(x);
    spend_(elements ? std::ssize(*elements) : 1);
    found_[x.id] = std::move(elements);
  }
  const std::optional<Elements>& elements = found_[x.id];
  return elements ? &*elements : nullptr;
}

void Evaluator::learn(Value x, Elements elements) {
  std::erase_if(found_, [](const auto& entry) { return !entry.second; });
  found_[x.id] = std::move(elements);
}

std::optional<Elements> Evaluator::compute(Value x) {
  const Node& node = x.node();
  const Shape& shape = node.type.shape;
  const std::int64_t count = count_of(shape);
  if (const auto* literal = node.as<node::Literal>())
    return Elements(count, element_of(literal->value));
  if (node.as<node::Input>()) return of_input_(x);
  Elements elements;
  if (const auto* index = node.as<node::Index>()) {
    for (std::int64_t k = 0; k < count; ++k)
      elements.emplace_back(Fraction{at_position(index->value, unflatten(k, shape))});
    return elements;
  }
  for (const NodeId input : node.inputs) {
    if (find({x.builder, input}) == nullptr) return std::nullopt;
  }
  if (const auto* reindex = node.as<node::Reindex>()) return gather(x, *reindex);
  if (const auto* reduction = node.as<node::Reduce>()) return reduce(x, *reduction);
  if (const auto* parts = node.as<node::Concat>()) return concat(x, parts->axis);
  const auto* pointwise = node.as<node::Pointwise>();
  if (pointwise == nullptr) return std::nullopt;
  const DType from = operand_of(x, node.inputs.size() - 1).dtype();
  for (std::int64_t k = 0; k < count; ++k) {
    Elements operands;
    for (const NodeId input : node.inputs) operands.push_back((*found_[input]).at(k));
    const auto result = evaluate(pointwise->op, from, node.type.dtype, operands, sizes_);
    if (!result) return std::nullopt;
    elements.push_back(*result);
  }
  return elements;
}

std::optional<Elements> Evaluator::gather(Value x, const node::Reindex& reindex) {
  const Shape shape = x.shape();
  const Elements& source = *find(operand_of(x, 0));
  const Expr offset =
      linear_offset(reindex.map.indices, row_major_strides(operand_of(x, 0).shape()));
  Elements elements;
  for (std::int64_t k = 0; k < count_of(shape); ++k) {
    const std::vector<Expr> position = unflatten(k, shape);
    const auto here = [&](const Expr& expr) {
      return expr.substitute([&](const Atom& atom) -> std::optional<Expr> {
        if (atom.kind == AtomKind::Axis) return position[atom.id];
        if (atom.kind != AtomKind::Value) return std::nullopt;
        const Element& index = (*find(operand_of(x, atom.id + 1))).at(k);
        return max(min(std::get<Fraction>(index).numerator, atom.extent() - 1), 0);
      });
    };
    bool applies = true;
    for (const Expr& condition : reindex.map.conditions) {
      const auto margin = here(condition).as_constant();
      if (!margin) return std::nullopt;
      applies &= *margin >= 0;
    }
    const auto place = here(offset).as_constant();
    if (applies && (!place || *place < 0 || *place >= std::ssize(source))) return std::nullopt;
    elements.push_back(applies ? source[*place] : element_of(reindex.fill));
  }
  return elements;
}

std::optional<Elements> Evaluator::reduce(Value x, const node::Reduce& reduce) {
  const Value source = operand_of(x, 0);
  const DType dtype = x.dtype();
  if (is_float(dtype) && reduce.op == Op::Add) return std::nullopt;  // Its order is the kernel's.
  Elements totals(count_of(x.shape()), element_of(identity(reduce.op, dtype).value()));
  std::int64_t k = 0;
  for (const Element& term : *find(source)) {
    std::vector<Expr> position = unflatten(k++, source.shape());
    for (const int axis : reduce.axes | std::views::reverse)
      position.erase(position.begin() + axis);
    Element& total =
        totals.at(linear_offset(position, row_major_strides(x.shape())).constant_term());
    const bool is_first = total == element_of(identity(reduce.op, dtype).value());
    const auto next =
        is_first ? term : evaluate(reduce.op, dtype, dtype, std::array{total, term}, sizes_);
    if (!next) return std::nullopt;
    total = *next;
  }
  return totals;
}

std::optional<Elements> Evaluator::concat(Value x, int axis) {
  const Shape shape = x.shape();
  const std::int64_t rows = count_of(std::span(shape).first(axis));
  Elements elements;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const NodeId input : x.node().inputs) {
      const Elements& part = *found_[input];
      const std::int64_t length = std::ssize(part) / rows;
      elements.insert(elements.end(), part.begin() + row * length,
                      part.begin() + (row + 1) * length);
    }
  }
  return elements;
}

}  // namespace braze::capture::onnx
