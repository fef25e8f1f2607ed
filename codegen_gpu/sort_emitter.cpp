#include "codegen_gpu/emitters.h"
#include "codegen_gpu/kernel_writer.h"
#include "lowering/expression_printer.h"

namespace braze {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kFirstRun = 32;

}  // namespace

GpuKernel emit_sort(const Call& call) {
  const auto& [axis, descending] = std::get<node::ArgSort>(call.callee);
  const TensorRef& keys = call.arguments[0];
  const TensorRef& result = call.results[0];
  const Expr count = keys.type.shape[axis];
  const Expr elements = product(keys.type.shape);

  std::vector<Counter> counters;
  std::string keys_start = "keys";
  std::string result_start = "result";
  for (int k = 0; k < std::ssize(keys.type.shape); ++k) {
    if (k == axis) continue;
    counters.push_back({fmt::format("j{}", k), keys.type.shape[k]});
    keys_start += fmt::format(" + j{} * ({})", k, to_string(keys.strides[k]));
    result_start += fmt::format(" + j{} * ({})", k, to_string(result.strides[k]));
  }
  counters.push_back({"at", count});

  KernelWriter out(kThreads);
  out.add_tensor("keys", keys);
  out.add_tensor("result", result);
  out.add_parameter("i64* orders", {KernelArgument::Kind::Scratch});
  out.add_parameter("i64 pass", {KernelArgument::Kind::Pass});
  out.line("const i64 count = {}, elements = {};", to_string(count), to_string(elements));
  out.for_each_block(ceil_div(elements, kThreads), false, [&] {
    out.line("const i64 item = block * {} + threadIdx.x;", kThreads);
    out.line("if (item >= elements) return;");
    out.decode(counters, "item");
    out.line(
        "const auto order = [&](i64 of_pass) {{ return orders + (of_pass & 1) * elements + item - "
        "at; }};");
    out.line("const Sorting<{}, {}> row{{{}, {}, count}};", storage_type(keys.type.dtype),
             descending, keys_start, to_string(keys.strides[axis]));
    out.line("const auto move = row.move(at, pass, {}, order(pass - 1));", kFirstRun);
    out.line("if (i64({}) << pass < count) order(pass)[move.place] = move.position;", kFirstRun);
    out.line("else if (move.place < {}) ({})[move.place * ({})] = move.position;",
             to_string(result.type.shape[axis]), result_start, to_string(result.strides[axis]));
  });

  GpuKernel kernel = std::move(out).finish();
  kernel.kind = "sort";
  kernel.schedule = "stable, by merging, with a thread for each element";
  kernel.grid = [=](std::span<const std::int64_t> symbols) {
    GridSize grid{ceil_div(elements, kThreads).evaluate(symbols)};
    for (std::int64_t run = kFirstRun; run < count.evaluate(symbols); run *= 2) ++grid.passes;
    if (grid.passes > 1)
      grid.scratch_bytes = 2 * elements.evaluate(symbols) * byte_size(DType::I64);
    return grid;
  };
  return kernel;
}

}  // namespace braze
