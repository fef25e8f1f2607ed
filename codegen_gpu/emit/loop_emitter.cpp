#include <algorithm>
#include <array>

#include "codegen/expression_printer.h"
#include "codegen_gpu/emit/emitters.h"
#include "codegen_gpu/emit/stage_emitter.h"

namespace braze::codegen_gpu {
namespace {

constexpr std::int64_t kAlignment = 16;
/// Blocks whose rows are in scratch memory are few, and each does several rounds of rows.
constexpr std::int64_t kMostScratchBlocks = 2048;
constexpr std::int64_t kScratchBytes = std::int64_t{256} << 20;

Expr bytes_of(const Buffer& buffer) {
  return ceil_div(buffer.type.shape[0] * byte_size(buffer.type.dtype), kAlignment) * kAlignment;
}

Expr shared_bytes_of_row(const GpuSchedule& schedule) {
  Expr bytes;
  for (std::size_t k = 0; k < schedule.homes.size(); ++k) {
    if (schedule.homes[k] == Home::Shared) bytes += bytes_of(schedule.detached.buffers[k]);
  }
  return bytes;
}

/// The LDS through which a team's waves combine their values.
std::int64_t exchange_bytes(const GpuSchedule& schedule, int wave) {
  int widest = 0;
  for (std::size_t k = 0; k < schedule.stages.size(); ++k) {
    const GpuStage::Form form = schedule.stages[k].form;
    if (form != GpuStage::Form::Reduction && form != GpuStage::Form::Scan) continue;
    for (const Instr& instr : schedule.detached.kernel.stages[k].body) {
      if (instr.accumulates()) widest = std::max(widest, byte_size(instr.dtype));
    }
  }
  return schedule.team * schedule.stride() > wave ? widest * schedule.row_lanes * schedule.threads
                                                  : 0;
}

void declare_local_buffers(const GpuSchedule& schedule, KernelWriter& out) {
  Expr offset;
  for (std::size_t k = 0; k < schedule.homes.size(); ++k) {
    const Buffer& buffer = schedule.detached.buffers[k];
    const std::string_view type = storage_type(buffer.type.dtype);
    if (schedule.homes[k] == Home::Shared) {
      out.line("{0}* b{1} = ({0}*)(shared + {2});", type, k, to_string(offset));
      offset += bytes_of(buffer);
    } else if (schedule.homes[k] != Home::Memory) {
      out.line("{} own{}[{}] = {{}};", type, k, to_string(max(buffer.type.shape[0], 1)));
      out.line("const InRegisters<{0}> b{1}{{own{1}}};", type, k);
    }
  }
}

GpuKernel emit_scheduled(const GpuSchedule& schedule, const Architecture& architecture) {
  const std::vector<Counter> counters =
      counters_of(schedule.detached.kernel.outer, schedule.row_lanes);
  const Expr rows = combinations(counters);
  const Expr blocks = ceil_div(rows, schedule.teams());
  const Expr row_bytes = shared_bytes_of_row(schedule);
  const Expr shared_bytes = row_bytes * schedule.teams();
  const std::int64_t exchange = exchange_bytes(schedule, architecture.wave);
  // More would leave a compute unit with a single block.
  const std::int64_t most_shared =
      std::min(architecture.unit_lds_bytes, architecture.block_lds_bytes) / 2;
  const bool may_need_scratch = !provably_le(shared_bytes, most_shared);

  KernelWriter out(schedule.threads);
  out.add_accesses(schedule.detached);
  out.line("using Row = Team<{}, {}>;", schedule.team, schedule.stride());
  out.line("const int member = Row::member();");
  if (row_bytes != 0) {
    std::string start = fmt::format("lds + {}", exchange);
    if (may_need_scratch) {
      out.add_parameter("char*", "scratch", {KernelArgument::Kind::Scratch});
      start = fmt::format("scratch ? scratch + blockIdx.x * i64({}) : {}", to_string(shared_bytes),
                          start);
    }
    out.line("char* shared = ({}) + Row::slot() * i64({});", start, to_string(row_bytes));
  }
  out.for_each_block(may_need_scratch ? std::nullopt : std::optional(blocks), [&] {
    out.line("const i64 row = block * {} + Row::slot();", schedule.teams());
    // Without a branch around each, a thread's loads are all on their way at once.
    const bool all_live = mod(rows, schedule.teams()) == 0;
    out.line("const bool live = {};", all_live ? "true" : "row < " + to_string(rows));
    out.decode(counters, all_live ? "row" : fmt::format("min(row, {})", to_string(rows - 1)));
    declare_local_buffers(schedule, out);
    for (std::size_t k = 0; k < schedule.stages.size(); ++k) emit_gpu_stage(schedule, k, out);
  });

  GpuKernel result = std::move(out).finish();
  result.kind = "generated";
  result.schedule = describe(schedule);
  result.grid = [=](std::span<const std::int64_t> symbols) -> Grid {
    const std::int64_t bytes = std::max<std::int64_t>(shared_bytes.evaluate(symbols), 0);
    Pass pass{blocks.evaluate(symbols)};
    if (bytes <= most_shared) return {{pass}, exchange + bytes};
    pass.most_at_once = std::clamp<std::int64_t>(kScratchBytes / bytes, 1, kMostScratchBlocks);
    return {{pass}, exchange, std::min(pass.blocks, pass.most_at_once) * bytes};
  };
  return result;
}

}  // namespace

Candidates emit_loops(const Kernel& kernel, const EmitContext& context) {
  constexpr std::array<BlockShape, 5> kShapes = {
      {{256, 4}, {256, 2}, {256, 8}, {128, 4}, {512, 4}}};
  return candidates_for(kShapes, context, [&](BlockShape shape) {
    return emit_scheduled(schedule_for_gpu(kernel, context, shape), context.architecture);
  });
}

}  // namespace braze::codegen_gpu
