#include "codegen_cpu/emit/kernel_emitter.h"

#include <ranges>

#include "codegen/expression_printer.h"
#include "codegen_cpu/emit/stage_emitter.h"
#include "runtime/arena.h"

namespace braze::codegen_cpu {
namespace {

/// A Local buffer this small is an array on the stack, which LLVM may keep in registers.
constexpr std::int64_t kMaxStackBytes = 256;

Expr granules_of(const Run& run) { return ceil_div(run.loop.extent(), run.granule); }

Expr bytes_of(const Buffer& buffer) { return buffer.type.shape[0] * byte_size(buffer.type.dtype); }

bool is_on_stack(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::Local && bytes_of(buffer).is_constant() &&
         provably_le(bytes_of(buffer), kMaxStackBytes);
}

/// Finds the row and the runs that `unit` starts, and moves `unit` past them.
void emit_unit_decoding(const Schedule& schedule, CodeWriter& out) {
  out.line("u64 rest = unit;");
  const auto take = [&](const Expr& variable, const Expr& count, std::int64_t scale) {
    out.line("const i64 {} = rest % u64({}) * {};", to_string(variable), to_string(count), scale);
    out.line("rest /= u64({});", to_string(count));
  };
  for (const Run& run : std::views::reverse(schedule.runs)) {
    take(run.start, granules_of(run), run.granule);
    std::string length = fmt::format("(end - unit) * {}", run.granule);
    if (run.longest > 0) length = fmt::format("min({}, {})", length, run.longest);
    out.line("const i64 {}_end = min({} + {}, {});", to_string(run.loop.variable),
             to_string(run.start), length, to_string(run.loop.extent()));
  }
  const std::vector<Loop>& outer = schedule.detached.kernel.outer;
  for (const auto& loop : std::views::reverse(outer)) take(loop.variable, loop.extent(), 1);
  if (schedule.runs.empty()) {
    out.line("++unit;");
  } else {
    const Run& run = schedule.runs.back();
    out.line("unit += ({}_end - {} + {}) / {};", to_string(run.loop.variable), to_string(run.start),
             run.granule - 1, run.granule);
  }
}

}  // namespace

EmittedKernel emit_kernel(const Schedule& schedule) {
  const DetachedKernel& detached = schedule.detached;
  EmittedKernel result{{}, 1, 0};
  for (const Loop& loop : detached.kernel.outer) result.units *= loop.extent();
  for (const Run& run : schedule.runs) result.units *= granules_of(run);

  EntryPoint entry(detached);
  entry.add_argument("i32* status", "status");
  entry.add_argument("const int* faults", "faults");
  entry.add_argument("i64 begin", "begin");
  entry.add_argument("i64 end", "end");
  std::vector<std::string> arrays;
  for (BufferId k = 0; k < std::ssize(detached.buffers); ++k) {
    const Buffer& buffer = detached.buffers[k];
    if (is_on_stack(buffer)) {
      arrays.push_back(fmt::format("{} b{}[{}];", storage_type(buffer.type.dtype), k,
                                   to_string(buffer.type.shape[0])));
    } else if (buffer.kind == Buffer::Kind::Local) {
      entry.add_buffer(k, "scratch + " + to_string(result.scratch_bytes));
      result.scratch_bytes += ceil_div(bytes_of(buffer), kCacheLine) * kCacheLine;
    } else {
      entry.add_buffer(k, std::nullopt);
    }
  }
  result.source = entry.source("i32* status, const int* faults, i64 begin, i64 end, char* scratch",
                               [&](CodeWriter& out) {
                                 out.block("for (i64 unit = begin; unit < end;)", [&] {
                                   emit_unit_decoding(schedule, out);
                                   for (const std::string& array : arrays) out.line("{}", array);
                                   for (std::size_t k = 0; k < schedule.stages.size(); ++k)
                                     emit_stage(schedule, k, out);
                                 });
                               });
  return result;
}

}  // namespace braze::codegen_cpu
