#include "lowering/ir/loop_transforms.h"

#include <algorithm>
#include <utility>

namespace braze::lowering {
namespace {

constexpr int kMaxSplits = 16;

std::vector<std::vector<Loop>*> nests_of(Kernel& kernel) {
  std::vector<std::vector<Loop>*> nests{&kernel.outer};
  for (Stage& stage : kernel.stages) nests.push_back(&stage.loops);
  return nests;
}

/// Collects (variable, n) for each quotient in `expr` that changes once every n iterations.
void find_periods(const Expr& expr, std::vector<std::pair<Expr, Expr>>& periods) {
  for (const Term& term : expr.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->is_variable()) continue;
      find_periods(atom->left, periods);
      find_periods(atom->right, periods);
      if (atom->kind != AtomKind::FloorDiv) continue;
      atom->left.for_each_variable([&](const Atom& inner) {
        if (inner.kind != AtomKind::Loop) return;
        const Expr variable = Expr::from_atom(inner);
        const auto stride = atom->left.stride_along(variable);
        const auto period = stride ? exact_div(atom->right, *stride) : std::nullopt;
        if (period) periods.emplace_back(variable, *period);
      });
    }
  }
}

bool split_one_division(Kernel& kernel, Program& program) {
  std::vector<std::pair<Expr, Expr>> periods;
  for (const Stage& stage : kernel.stages) {
    for (const Instr& instr : stage.body) find_periods(instr.expr, periods);
  }
  return std::ranges::any_of(periods, [&](const auto& period) {
    return split_loop(kernel, period.first, period.second, program);
  });
}

bool walk_as_one(const Loop& outer, const Loop& inner, std::span<const Stage> stages) {
  if (outer.kind != inner.kind) return false;
  for (const Stage& stage : stages) {
    for (const Instr& instr : stage.body) {
      const auto slow = instr.expr.stride_along(outer.variable);
      const auto fast = instr.expr.stride_along(inner.variable);
      if (!slow || !fast || *slow != *fast * inner.extent()) return false;
    }
  }
  return true;
}

void join_loops(std::vector<Loop>& loops, std::span<Stage> stages, Program& program) {
  for (std::size_t k = loops.size(); k > 1; --k) {
    const Loop outer = loops[k - 2];
    const Loop inner = loops[k - 1];
    if (!walk_as_one(outer, inner, stages)) continue;
    loops[k - 2] = program.new_loop(outer.extent() * inner.extent(), inner.kind);
    for (Stage& stage : stages) {
      substitute(stage, outer.variable, 0);
      substitute(stage, inner.variable, loops[k - 2].variable);
    }
    loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(k - 1));
  }
}

}  // namespace

void substitute(Stage& stage, const Expr& variable, const Expr& value) {
  for (Instr& instr : stage.body) instr.expr = instr.expr.substitute(variable, value);
}

void substitute(Kernel& kernel, const Expr& variable, const Expr& value) {
  for (Stage& stage : kernel.stages) substitute(stage, variable, value);
}

bool split_loop(Kernel& kernel, const Expr& variable, const Expr& inner, Program& program) {
  // A copy, as `variable` may be a part of the kernel.
  const Expr whole = variable;  // NOLINT(performance-unnecessary-copy-initialization)
  const auto outer = exact_div(whole.as_atom()->extent(), inner);
  if (!outer || *outer == 1 || inner == 1) return false;
  if (!provably_le(0, inner) || !provably_le(0, *outer)) return false;
  // A loop that was pushed inward is in several stages; they all get the same two variables.
  const Expr slow = program.new_loop(*outer, Loop::Kind::Parallel).variable;
  const Expr fast = program.new_loop(inner, Loop::Kind::Parallel).variable;
  substitute(kernel, whole, slow * inner + fast);
  for (std::vector<Loop>* loops : nests_of(kernel)) {
    const auto loop = std::ranges::find(*loops, whole, &Loop::variable);
    if (loop == loops->end()) continue;
    loop->variable = fast;
    loops->insert(loop, {slow, loop->kind});
  }
  return true;
}

void normalize_loops(Kernel& kernel, Program& program) {
  for (int splits = 0; splits < kMaxSplits && split_one_division(kernel, program);) ++splits;
  join_loops(kernel.outer, kernel.stages, program);
  for (Stage& stage : kernel.stages) join_loops(stage.loops, {&stage, 1}, program);
}

void push_loop_inward(Kernel& kernel, const Expr& variable) {
  const auto loop = std::ranges::find(kernel.outer, variable, &Loop::variable);
  for (Stage& stage : kernel.stages) stage.loops.insert(stage.loops.begin(), *loop);
  kernel.outer.erase(loop);
}

void hoist_loops(Kernel& kernel) {
  std::vector<Loop> loops = std::exchange(kernel.stages[0].loops, {});
  for (Loop& loop : loops) loop.kind = Loop::Kind::Parallel;
  kernel.outer.insert(kernel.outer.begin(), loops.begin(), loops.end());
}

}  // namespace braze::lowering
