#include <ranges>

#include "lowering/ir/body_builder.h"
#include "lowering/ir/estimates.h"
#include "lowering/passes/fusion_rules.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

/// Each thread has its own copy of a row, which pays only while it stays in the cache.
constexpr double kMaxLocalBytes = 1 << 20;

void drop_unread_writes(Program& program) {
  std::vector<bool> read(program.buffers.size());
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    auto* kernel = std::get_if<Kernel>(&step->action);
    if (kernel == nullptr) {
      for (const BufferId buffer : footprint_of(*step).reads) read[buffer] = true;
      continue;
    }
    for (auto& stage : std::views::reverse(kernel->stages)) {
      for (const Instr& instr : stage.body) {
        if (instr.kind == Instr::Kind::Load) read[instr.buffer] = true;
      }
      for (Instr& instr : stage.body) {
        const bool unread = instr.writes() && !read[instr.buffer] &&
                            program.buffers[instr.buffer].kind == Buffer::Kind::Temporary;
        if (unread) instr = Instr();
      }
      stage.body = without_dead_code(stage.body);
    }
    std::erase_if(kernel->stages, [](const Stage& stage) { return stage.body.empty(); });
  }
  std::erase_if(program.steps, [](const ProgramStep& step) {
    const auto* kernel = std::get_if<Kernel>(&step.action);
    return kernel != nullptr && kernel->stages.empty();
  });
}

/// Shrinks the buffer to the slice of one iteration, if each iteration has a slice of its own.
void localize(Kernel& kernel, BufferId id, Buffer& buffer, const Estimates& estimates) {
  std::vector<Instr*> accesses;
  std::vector<Expr> offsets;
  for (Stage& stage : kernel.stages) {
    for (Instr& instr : stage.body) {
      if (!instr.accesses() || instr.buffer != id) continue;
      accesses.push_back(&instr);
      offsets.push_back(instr.expr);
    }
  }
  Expr size = span_of(buffer.type.shape, buffer.strides);
  for (const Loop& loop : kernel.outer) {
    const auto stride = slice_stride(offsets.front(), loop);
    if (!stride) return;
    const Expr period = *stride * loop.extent();
    const auto periods = exact_div(size, period);
    if (!periods) return;
    size = *periods * *stride;
    for (Expr& offset : offsets) {
      if (!selects_slice(offset, *stride, loop)) return;
      offset = offset - *stride * loop.variable - floor_div(offset, period) * (period - *stride);
    }
  }
  if (estimates.size(size) * byte_size(buffer.type.dtype) > kMaxLocalBytes) return;
  for (std::size_t k = 0; k < accesses.size(); ++k) accesses[k]->expr = offsets[k];
  buffer = {Buffer::Kind::Local, 0, {buffer.type.dtype, {size}}, {1}};
}

}  // namespace

void shrink_temporaries(Program& program) {
  drop_unread_writes(program);
  const Estimates estimates(program.hints);
  const std::vector<Lifetime> lifetimes = lifetimes_of(program);
  for (BufferId id = 0; id < static_cast<BufferId>(lifetimes.size()); ++id) {
    const auto [first, last] = lifetimes[id];
    if (program.buffers[id].kind != Buffer::Kind::Temporary || first < 0 || first != last) continue;
    if (auto* kernel = std::get_if<Kernel>(&program.steps[first].action)) {
      localize(*kernel, id, program.buffers[id], estimates);
    }
  }
}

std::vector<Lifetime> lifetimes_of(const Program& program) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
  for (int step = 0; step < static_cast<int>(program.steps.size()); ++step) {
    const Footprint footprint = footprint_of(program.steps[step]);
    for (const auto* buffers : {&footprint.reads, &footprint.writes}) {
      for (const BufferId id : *buffers) {
        if (program.buffers[id].kind != Buffer::Kind::Local) lifetimes[id].extend_to(step);
      }
    }
  }
  return lifetimes;
}

}  // namespace braze::lowering
