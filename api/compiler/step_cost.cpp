#include <algorithm>
#include <map>

#include "api/compiler/report.h"

namespace braze::api {
namespace {

class Meter {
 public:
  explicit Meter(const Program& program) : program_(program) {}

  [[nodiscard]] StepCost operator()(const Kernel& kernel) const {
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
    return saturated(flops, bytes);
  }

  [[nodiscard]] StepCost operator()(const Call& call) const {
    double bytes = 0;
    for (const auto* tensors : {&call.arguments, &call.results}) {
      for (const TensorRef& tensor : *tensors) {
        const double span = size(span_of(tensor.type.shape, tensor.strides));
        bytes += std::min(span, elements(tensor.type.shape)) * byte_size(tensor.type.dtype);
      }
    }
    return saturated(2 * multiply_adds(call), bytes);
  }

 private:
  static StepCost saturated(double flops, double bytes) {
    return {.flops = static_cast<std::int64_t>(std::min(flops, 0x1p62)),
            .bytes = static_cast<std::int64_t>(std::min(bytes, 0x1p62))};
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
    if (std::holds_alternative<node::ConvWeightGradient>(call.callee))
      return elements(call.arguments[1].type.shape) *
             elements(std::span(call.results[0].type.shape).subspan(1));
    if (!is_any_gemm(call.callee) && attention_settings(call.callee) == nullptr) return 0;
    const Shape& first = call.arguments[0].type.shape;
    const Shape& second = call.arguments[1].type.shape;
    const double results = elements(call.results.front().type.shape);

    if (std::holds_alternative<node::Attention>(call.callee))
      return (elements(first) + results) * size(second[2]);
    if (const auto* conv = std::get_if<node::Conv>(&call.callee))
      return (conv->transposed ? elements(first) : results) *
             elements(std::span(second).subspan(1));
    if (is_any_gemm(call.callee)) return results * size(first.back());
    return (3 * results + 2 * elements(call.arguments[3].type.shape)) * size(second[2]);
  }

  const Program& program_;
};

}  // namespace

StepCost cost_of(const ProgramStep& step, const Program& program) {
  return std::visit(Meter(program), step.action);
}

}  // namespace braze::api
