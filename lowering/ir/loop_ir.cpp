#include "lowering/ir/loop_ir.h"

#include <algorithm>
#include <set>

namespace braze::lowering {

bool Stage::accumulates() const { return std::ranges::any_of(body, &Instr::accumulates); }

bool Stage::has_loop(Loop::Kind kind) const {
  return std::ranges::count(loops, kind, &Loop::kind) > 0;
}

bool is_call(const Node& node) {
  return is_any_gemm(node.kind) || attention_settings(node.kind) ||
         node.as<node::ConvWeightGradient>() || node.as<node::EmbeddingBag>() ||
         node.as<node::Fft>() || node.as<node::ArgSort>() || node.as<node::HostCall>() ||
         !control_flow_subgraphs(node.kind).empty();
}

bool Call::takes(BufferId buffer) const {
  return std::ranges::count(arguments, buffer, &TensorRef::buffer) > 0 ||
         std::ranges::any_of(prologues, [&](const Prologue& prologue) {
           return std::ranges::count(accesses_of(prologue.kernel), buffer, &Instr::buffer) > 0;
         });
}

std::vector<const Kernel*> ProgramStep::kernels() const {
  const auto* call = std::get_if<Call>(&action);
  if (call == nullptr) return {&std::get<Kernel>(action)};
  std::vector<const Kernel*> all;
  for (const Prologue& prologue : call->prologues) all.push_back(&prologue.kernel);
  if (call->epilogue) all.push_back(&*call->epilogue);
  return all;
}

Footprint footprint_of(const ProgramStep& step) {
  std::set<BufferId> reads;
  std::set<BufferId> writes;
  if (const auto* call = std::get_if<Call>(&step.action)) {
    for (const TensorRef& argument : call->arguments) reads.insert(argument.buffer);
    for (const TensorRef& result : call->results) writes.insert(result.buffer);
  }
  for (const Kernel* kernel : step.kernels()) {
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
