#include "codegen_cpu/emit/epilogue_emitter.h"

#include <algorithm>

#include "codegen_cpu/emit/entry_point.h"
#include "codegen_cpu/emit/stage_emitter.h"
#include "lowering/ir/loop_transforms.h"

namespace braze::codegen_cpu {
namespace {

std::vector<RowsInMemory> streamed_operands(const Call& call) {
  std::vector<RowsInMemory> found;
  const Kernel& kernel = call.epilogue.value();
  if (kernel.outer.size() < 2) return found;
  const Expr& row = kernel.outer[0].variable;
  for (const Instr* access : accesses_of(kernel)) {
    const Expr stride = access->expr.stride_along(row).value_or(0);
    const Expr offset = access->expr - stride * row - kernel.outer[1].variable;
    const auto is_fixed = [](const Expr& expr) {
      return !expr.uses(AtomKind::Loop) && !expr.uses(AtomKind::Value);
    };
    const auto is_same = [&](const RowsInMemory& rows) {
      return rows.buffer == access->buffer && rows.offset == offset;
    };
    if (access->buffer != call.results[0].buffer && byte_size(access->dtype) <= 4 && stride != 0 &&
        is_fixed(stride) && is_fixed(offset) && std::ranges::none_of(found, is_same)) {
      found.push_back({access->buffer, offset, stride, access->dtype});
    }
  }
  return found;
}

}  // namespace

EmittedEpilogue emit_epilogue(const Call& call, const Program& program, Isa isa) {
  Schedule schedule{detach(call.epilogue.value(), program), {}, {}, 0};
  DetachedKernel& detached = schedule.detached;
  EntryPoint entry(detached);
  const auto new_variable = [&](const Expr& extent) {
    return Expr::variable(AtomKind::Loop, detached.loop_count++, extent);
  };

  // The region's rows and columns are runs, and the result is read from the kernel's tile.
  const std::vector<Loop> loops = detached.kernel.outer;
  const Expr tile_stride = new_variable(loops.back().extent());
  entry.add_argument("i64 " + to_string(tile_stride), "stride");
  Expr in_tile;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    if (loop - loops.rbegin() >= 2) {
      entry.add_argument("i64 " + to_string(loop->variable),
                         fmt::format("region[{}]", 3 + (loops.rend() - loop)));
      continue;
    }
    const bool is_column = loop == loops.rbegin();
    const Expr start = new_variable(loop->extent());
    schedule.runs.push_back({*loop, start, 0});
    entry.add_argument("i64 " + to_string(start), is_column ? "region[2]" : "region[0]");
    entry.add_argument(fmt::format("i64 {}_end", to_string(loop->variable)),
                       is_column ? "region[3]" : "region[1]");
    in_tile += (loop->variable - start) * (is_column ? Expr(1) : tile_stride);
    push_loop_inward(detached.kernel, loop->variable);
  }
  double instructions = 0;
  for (Instr& instr : detached.kernel.stages[0].body) {
    if (instr.accesses() && detached.buffer_ids[instr.buffer] == call.results[0].buffer) {
      instr.expr = in_tile;
    }
    instructions += instr.kind == Instr::Kind::Apply ? op_info(instr.op).cost : 1;
  }
  for (BufferId k = 0; k < std::ssize(detached.buffers); ++k) {
    const bool is_tile = detached.buffer_ids[k] == call.results[0].buffer;
    entry.add_buffer(k, is_tile ? std::optional<std::string>("values") : std::nullopt);
  }
  // Regions start at multiples of the GEMM's lanes.
  const int lanes = vector_bytes(isa) / byte_size(call.results[0].type.dtype);
  StageSchedule& plan = schedule.stages.emplace_back(
      StageSchedule{std::min<std::size_t>(loops.size(), 2) - 1, lanes});
  plan.together =
      vectors_together(detached.kernel.stages[0], plan, Estimates(program.hints).iterations(loops));
  return {entry.source("const i64* region, const void* values, i64 stride",
                       [&](CodeWriter& out) { emit_stage(schedule, 0, out); }),
          detached.buffer_ids, instructions / (2 * lanes), streamed_operands(call)};
}

}  // namespace braze::codegen_cpu
