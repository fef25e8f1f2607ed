#include "codegen/backend.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lowering/ir/step_order.h"

namespace braze::codegen {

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
  PlannedStep planned{name,
                      {},
                      std::move(footprint.reads),
                      std::move(footprint.writes),
                      has_check(step),
                      is_control_flow(step)};
  if (const node::HostCall* host = host_call_of(step)) {
    const auto& call = std::get<Call>(step.action);
    HostStep action{host->id, call.arguments, {}, host->defines};
    for (const TensorRef& result : call.results) action.results.push_back(result.buffer);
    planned.action = std::move(action);
  }
  return planned;
}

std::map<std::string, std::string> describe_origins(std::span<const ProgramStep> steps,
                                                    const Program& program) {
  const auto distinct = [&](std::string Origin::* field) {
    std::vector<std::string_view> texts;
    for (const ProgramStep& step : steps) {
      for (const int origin : step.origins) {
        const std::string& text = program.origins[origin].*field;
        if (!text.empty() && std::ranges::count(texts, text) == 0) texts.push_back(text);
      }
    }
    return fmt::format("{}", fmt::join(texts, ", "));
  };
  return {{"ops", distinct(&Origin::op)}, {"lines", distinct(&Origin::location)}};
}

}  // namespace braze::codegen
