#include "lowering/ir/loop_ir.h"

#include <algorithm>
#include <set>
#include <utility>

namespace braze::lowering {

bool Stage::accumulates() const { return std::ranges::any_of(body, &Instr::accumulates); }

bool Stage::has_loop(Loop::Kind kind) const {
  return std::ranges::count(loops, kind, &Loop::kind) > 0;
}

bool is_call(const Node& node) {
  return is_gemm(node.kind) || node.as<node::Attention>() || node.as<node::ArgSort>() ||
         node.as<node::HostCall>();
}

const Kernel* ProgramStep::loops() const {
  const auto* call = std::get_if<Call>(&action);
  if (call == nullptr) return &std::get<Kernel>(action);
  return call->epilogue ? &*call->epilogue : nullptr;
}

Kernel* ProgramStep::loops() { return const_cast<Kernel*>(std::as_const(*this).loops()); }

Footprint footprint_of(const ProgramStep& step) {
  std::set<BufferId> reads;
  std::set<BufferId> writes;
  if (const auto* call = std::get_if<Call>(&step.action)) {
    for (const TensorRef& argument : call->arguments) reads.insert(argument.buffer);
    for (const TensorRef& result : call->results) writes.insert(result.buffer);
  }
  if (const Kernel* kernel = step.loops()) {
    for (const Instr* access : accesses_of(*kernel)) {
      (access->writes() ? writes : reads).insert(access->buffer);
    }
  }
  return {{reads.begin(), reads.end()}, {writes.begin(), writes.end()}};
}

bool is_frozen(const ProgramStep& step, const Program& program) {
  return std::ranges::any_of(footprint_of(step).writes,
                             [&](BufferId id) { return program.buffers[id].is_frozen(); });
}

std::vector<const Instr*> accesses_of(const Kernel& kernel) {
  std::vector<const Instr*> accesses;
  for (const Stage& stage : kernel.stages) {
    for (const Instr& instr : stage.body) {
      if (instr.accesses()) accesses.push_back(&instr);
    }
  }
  return accesses;
}

bool conflict(const Instr& a, const Instr& b) {
  if (!a.accesses() || !b.accesses() || a.buffer != b.buffer) return false;
  return a.writes() && b.writes() ? a.tag != b.tag : a.writes() || b.writes();
}

}  // namespace braze::lowering
