#include <algorithm>
#include <ranges>

#include "lowering/ir/body_builder.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

bool any_conflict(const Stage& first, const Stage& second,
                  const std::function<bool(const Instr&, const Instr&)>& matters) {
  return std::ranges::any_of(first.body, [&](const Instr& a) {
    return std::ranges::any_of(second.body,
                               [&](const Instr& b) { return conflict(a, b) && matters(a, b); });
  });
}

std::optional<Stage> merged(const Stage& first, Stage second) {
  // Of the stages that run in order, only a scan takes in another, which then uses its results.
  if (second.has_loop(Loop::Kind::Serial)) return {};
  if (first.has_loop(Loop::Kind::Serial) && (!first.accumulates() || second.accumulates()))
    return {};
  if (!std::ranges::equal(first.loops, second.loops, {}, &Loop::extent, &Loop::extent)) return {};
  if (first.accumulates() && second.accumulates() &&
      !std::ranges::equal(first.loops, second.loops, {}, &Loop::kind, &Loop::kind)) {
    return {};
  }
  for (Instr& instr : second.body) {
    instr.expr = instr.expr.substitute([&](const Atom& atom) -> std::optional<Expr> {
      const auto loop = std::ranges::find(second.loops, Expr::from_atom(atom), &Loop::variable);
      if (loop == second.loops.end()) return std::nullopt;
      return first.loops[loop - second.loops.begin()].variable;
    });
  }
  // A store gives each iteration its own element, so an access at its offset meets no other.
  const auto crosses_iterations = [](const Instr& a, const Instr& b) {
    return a.expr != b.expr || a.expr.uses(AtomKind::Value) || a.accumulates() || b.accumulates() ||
           a.predicate != kAlways || b.predicate != kAlways;
  };
  if (any_conflict(first, second, crosses_iterations)) return {};

  Stage result{first.loops, {}};
  if (second.accumulates()) {
    for (std::size_t k = 0; k < result.loops.size(); ++k)
      result.loops[k].kind = second.loops[k].kind;
  }
  BodyBuilder builder;
  builder.append(first.body);
  builder.append(second.body);
  result.body = builder.body();
  return result;
}

bool depend(const Stage& first, const Stage& second) {
  return any_conflict(first, second, [](const Instr&, const Instr&) { return true; });
}

/// Runs each stage without loops as early as it can, so that it keeps no two others apart.
void hoist_scalar_stages(std::vector<Stage>& stages) {
  for (std::size_t k = 0; k < stages.size(); ++k) {
    if (!stages[k].loops.empty()) continue;
    for (std::size_t at = k; at > 0 && !depend(stages[at - 1], stages[at]); --at) {
      std::swap(stages[at - 1], stages[at]);
    }
  }
}

void merge_stages(Kernel& kernel) {
  hoist_scalar_stages(kernel.stages);
  std::vector<Stage> done;
  for (Stage& stage : kernel.stages) {
    bool absorbed = false;
    for (auto& earlier : std::views::reverse(done)) {
      if (auto both = merged(earlier, stage)) {
        earlier = std::move(*both);
        absorbed = true;
        break;
      }
      if (depend(earlier, stage)) break;
    }
    if (!absorbed) done.push_back(std::move(stage));
  }
  kernel.stages = std::move(done);
}

}  // namespace

void merge_stages(Program& program) {
  for (ProgramStep& step : program.steps) {
    if (auto* kernel = std::get_if<Kernel>(&step.action)) merge_stages(*kernel);
  }
}

}  // namespace braze::lowering
