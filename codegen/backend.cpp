#include "codegen/backend.h"

namespace braze {

Plan empty_plan(const Program& program) {
  Plan plan;
  plan.buffers = program.buffers;
  plan.symbol_count = static_cast<int>(program.hints.size());
  for (const node::Assert& fault : program.faults)
    plan.faults.push_back({fault.kind, fault.message});
  return plan;
}

PlannedStep planned_step(const ProgramStep& step, const std::string& name) {
  Footprint footprint = footprint_of(step);
  PlannedStep planned{name, {}, std::move(footprint.reads), std::move(footprint.writes)};
  const auto* call = std::get_if<Call>(&step.action);
  if (const auto* host = call != nullptr ? std::get_if<node::HostCall>(&call->callee) : nullptr) {
    HostStep action{host->id, call->arguments, {}, host->defines};
    for (const TensorRef& result : call->results) action.results.push_back(result.buffer);
    planned.action = std::move(action);
  }
  return planned;
}

}  // namespace braze
