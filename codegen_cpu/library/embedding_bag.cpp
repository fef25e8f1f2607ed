#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"

namespace braze::codegen_cpu {

Step embedding_bag_step(std::vector<TensorRef> arguments, TensorRef out, Isa isa) {
  return [arguments = std::move(arguments), out = std::move(out), isa](
             std::span<const std::int64_t> symbols, int /*threads*/) {
    std::vector<Operand> in;
    for (const TensorRef& argument : arguments) in.emplace_back(argument, symbols);
    const Operand sums(out, symbols);
    const std::int64_t entries = in[1].sizes[0];
    const auto sum = [=](const Frame& frame, std::int64_t begin, std::int64_t end, std::byte*) {
      kernels_for(isa).rows.sum_bags({.table = in[0].data(frame),
                                      .rows = in[0].sizes[0],
                                      .row_stride = in[0].strides[0],
                                      .width = sums.sizes[1],
                                      .indices = in[1].data<std::int64_t>(frame),
                                      .entries = entries,
                                      .bounds = in[2].data<std::int64_t>(frame),
                                      .weights = in.size() > 3 ? in[3].data(frame) : nullptr,
                                      .out = sums.data(frame)},
                                     begin, end);
    };
    return BoundStep{{.units = sums.sizes[0],
                      .cycles = as_cycles(0.5 * (entries + sums.sizes[0]) * (sums.sizes[1] + 16))},
                     sum};
  };
}

}  // namespace braze::codegen_cpu
