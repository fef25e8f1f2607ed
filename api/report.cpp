#include "api/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "lowering/printer.h"

namespace braze {
namespace {

constexpr std::size_t kOpsInName = 5;
constexpr std::string_view kSideBySide = "; side by side with kernels on other tensors";

/// "gelu" for "aten.gelu.default". Names go into file names, so nothing but letters and digits.
std::string short_name(const std::string& op) {
  const std::size_t start = op.find('.') + 1;
  std::string name = op.substr(start, op.find('.', start) - start);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name.substr(std::min(name.find_first_not_of('_'), name.size()), 32);
}

/// Counts at the hinted sizes.
class Meter {
 public:
  explicit Meter(const Program& program) : program_(program) {}

  void measure(const Kernel& kernel, KernelReport& report) const {
    std::map<std::pair<BufferId, bool>, double> touched;
    double flops = 0;
    for (const Stage& stage : kernel.stages) {
      double iterations = 1;
      for (const auto* loops : {&kernel.outer, &stage.loops}) {
        for (const Loop& loop : *loops) iterations *= size(loop.extent());
      }
      for (const Instr& instr : stage.body) {
        if (instr.kind == Instr::Kind::Apply || instr.accumulates()) flops += iterations;
        if (instr.accesses()) touched[{instr.buffer, instr.writes()}] += iterations;
      }
    }
    double bytes = 0;
    for (const auto& [key, count] : touched) {
      const Buffer& buffer = program_.buffers[key.first];
      if (buffer.kind == Buffer::Kind::Local) continue;
      bytes += std::min(count, elements(buffer.type.shape)) * byte_size(buffer.type.dtype);
    }
    record(flops, bytes, report);
  }

  void measure(const Call& call, KernelReport& report) const {
    double bytes = 0;
    for (const auto* tensors : {&call.arguments, &call.results}) {
      for (const TensorRef& tensor : *tensors) {
        const double span = size(span_of(tensor.type.shape, tensor.strides));
        bytes += std::min(span, elements(tensor.type.shape)) * byte_size(tensor.type.dtype);
      }
    }
    record(2 * multiply_adds(call), bytes, report);
  }

 private:
  static void record(double flops, double bytes, KernelReport& report) {
    report.flops = static_cast<std::int64_t>(std::min(flops, 0x1p62));
    report.bytes = static_cast<std::int64_t>(std::min(bytes, 0x1p62));
  }

  [[nodiscard]] double size(const Expr& expr) const {
    return std::max(static_cast<double>(expr.evaluate(program_.hints)), 0.0);
  }

  [[nodiscard]] double elements(std::span<const Expr> shape) const {
    double count = 1;
    for (const Expr& extent : shape) count *= size(extent);
    return count;
  }

  [[nodiscard]] double multiply_adds(const Call& call) const {
    const Shape& first = call.arguments.front().type.shape;
    const Shape& second =
        call.arguments.at(std::min<std::size_t>(1, call.arguments.size() - 1)).type.shape;
    const double results = elements(call.results.front().type.shape);
    if (std::holds_alternative<node::Matmul>(call.callee)) return results * size(first.back());
    if (const auto* attention = std::get_if<node::Attention>(&call.callee)) {
      if (!attention->gradient) return (elements(first) + results) * size(second[2]);
      return (3 * results + 2 * elements(call.arguments[3].type.shape)) * size(second[2]);
    }
    const auto* conv = std::get_if<node::Conv>(&call.callee);
    if (conv == nullptr) return 0;
    return (conv->transposed ? elements(first) : results) * elements(std::span(second).subspan(1));
  }

  const Program& program_;
};

void add_sibling(KernelReport& report, const KernelReport& sibling) {
  if (report.kind != "generated") {
    report.schedule += "; sharing the left operand, " + sibling.schedule;
  } else if (!report.schedule.ends_with(kSideBySide)) {
    report.schedule += kSideBySide;
  }
  report.loops += sibling.loops;
  if (!sibling.source.empty())
    report.source += "// A sibling, compiled by itself.\n" + sibling.source;
  report.origins.insert(report.origins.end(), sibling.origins.begin(), sibling.origins.end());
  report.flops += sibling.flops;
  report.bytes += sibling.bytes;
}

}  // namespace

std::vector<std::string> step_names(const Program& program) {
  std::vector<std::string> names;
  for (const ProgramStep& step : program.steps) {
    std::vector<std::string> ops;
    for (const int origin : step.origins) {
      std::string op = short_name(program.origins[origin].op);
      if (ops.size() < kOpsInName && std::ranges::count(ops, op) == 0) ops.push_back(std::move(op));
    }
    names.push_back(ops.empty() ? "kernel" : fmt::format("{}", fmt::join(ops, "_")));
  }
  return names;
}

std::vector<KernelReport> kernel_reports(const Program& program, const Code& code) {
  std::vector<KernelReport> reports;
  std::vector<std::size_t> order(program.steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t k) { return code.notes[k].position; });
  for (const std::size_t k : order) {
    const ProgramStep& step = program.steps[k];
    const StepNotes& notes = code.notes[k];
    if (notes.kind.empty()) continue;
    KernelReport report{.name = code.plan.steps[notes.position].description,
                        .kind = notes.kind,
                        .schedule = notes.schedule,
                        .loops = to_string(step),
                        .source = notes.source,
                        .origins = {},
                        .step = notes.position};
    for (const int origin : step.origins) report.origins.push_back(program.origins[origin]);
    std::visit([&](const auto& action) { Meter(program).measure(action, report); }, step.action);
    if (!reports.empty() && reports.back().step == report.step) {
      add_sibling(reports.back(), report);
    } else {
      reports.push_back(std::move(report));
    }
  }
  return reports;
}

std::vector<std::string> refusal_texts(const Graph& graph,
                                       std::span<const FusionRefusal> refusals) {
  const auto name = [&](int origin) { return origin < 0 ? "a copy" : graph.origins[origin].name; };
  std::vector<std::string> texts;
  for (const FusionRefusal& refusal : refusals) {
    texts.push_back(fmt::format("{} and {}: {}", name(refusal.first_origin),
                                name(refusal.second_origin), refusal.reason));
  }
  texts.erase(std::ranges::unique(texts).begin(), texts.end());
  return texts;
}

}  // namespace braze
