#include <algorithm>
#include <ranges>

#include "lowering/ir/loop_transforms.h"
#include "lowering/passes/fusion_rules.h"

namespace braze::lowering {
namespace {

constexpr int kMaxAlignments = 8;

/// An access in each kernel to the same buffer, by their positions in accesses_of().
struct Link {
  std::size_t first = 0;
  std::size_t second = 0;
};

int loops_used(const Instr& access, const Kernel& kernel) {
  return static_cast<int>(std::ranges::count_if(
      kernel.outer, [&](const Loop& loop) { return access.expr.uses(loop.variable); }));
}

/// The pair of accesses by which to match loops: a dependence if there is one, and among those
/// the one that most loops take part in.
std::optional<Link> best_link(const Kernel& first, const Kernel& second) {
  const auto ours = accesses_of(first);
  const auto theirs = accesses_of(second);
  std::optional<Link> best;
  std::pair best_rank(false, -1);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    for (std::size_t j = 0; j < theirs.size(); ++j) {
      if (ours[i]->buffer != theirs[j]->buffer) continue;
      const std::pair rank(conflict(*ours[i], *theirs[j]),
                           loops_used(*ours[i], first) + loops_used(*theirs[j], second));
      if (rank > best_rank) std::tie(best, best_rank) = std::pair(Link{i, j}, rank);
    }
  }
  return best;
}

/// Splits an outer loop of `kernel` where, in the linked buffer, an outer loop of `other` starts
/// or ends.
bool align_once(Kernel& kernel, const Expr& offset, const Kernel& other, const Expr& other_offset,
                Program& program) {
  for (const Loop& theirs : other.outer) {
    const auto their_stride = slice_stride(other_offset, theirs);
    if (!their_stride) continue;
    for (const Expr& boundary : {*their_stride, *their_stride * theirs.extent()}) {
      for (const Loop& ours : kernel.outer) {
        const auto stride = slice_stride(offset, ours);
        const auto inner = stride ? exact_div(boundary, *stride) : std::nullopt;
        if (inner && split_loop(kernel, ours.variable, *inner, program)) return true;
      }
    }
  }
  return false;
}

/// True if everything that the kernels exchange stays within one iteration of the two loops.
bool may_share(const Kernel& first, const Loop& ours, const Kernel& second, const Loop& theirs) {
  const auto their_accesses = accesses_of(second);
  for (const Instr* a : accesses_of(first)) {
    for (const Instr* b : their_accesses) {
      if (!conflict(*a, *b)) continue;
      const auto stride = a->writes() ? slice_stride(a->expr, ours) : slice_stride(b->expr, theirs);
      if (!stride || !selects_slice(a->expr, *stride, ours) ||
          !selects_slice(b->expr, *stride, theirs)) {
        return false;
      }
    }
  }
  return true;
}

/// Renames the loops of `second` that can be those of `first`.
void match_loops(Kernel& first, Kernel& second, const Link& link, Program& program) {
  const auto ours = [&] { return accesses_of(first)[link.first]->expr; };
  const auto theirs = [&] { return accesses_of(second)[link.second]->expr; };
  for (int round = 0; round < kMaxAlignments; ++round) {
    if (!align_once(first, ours(), second, theirs(), program) &&
        !align_once(second, theirs(), first, ours(), program)) {
      break;
    }
  }
  for (const Loop& a : first.outer) {
    const auto stride = slice_stride(ours(), a);
    const auto match = std::ranges::find_if(second.outer, [&](const Loop& b) {
      const bool taken = std::ranges::count(first.outer, b.variable, &Loop::variable) > 0;
      return !taken && stride && a.extent() == b.extent() && slice_stride(theirs(), b) == stride &&
             may_share(first, a, second, b);
    });
    if (match == second.outer.end()) continue;
    substitute(second, match->variable, a.variable);
    *match = a;
  }
}

void keep_only_shared_loops(Kernel& kernel, const std::vector<Loop>& others) {
  const std::vector<Loop> outer = kernel.outer;
  for (const auto& loop : std::views::reverse(outer)) {
    if (std::ranges::count(others, loop.variable, &Loop::variable) == 0) {
      push_loop_inward(kernel, loop.variable);
    }
  }
}

bool any_instr(const Kernel& kernel, const std::function<bool(const Instr&)>& holds) {
  return std::ranges::any_of(
      kernel.stages, [&](const Stage& stage) { return std::ranges::any_of(stage.body, holds); });
}

}  // namespace

std::optional<Expr> slice_stride(const Expr& offset, const Loop& loop) {
  auto stride = offset.stride_along(loop.variable);
  const bool is_size = stride && *stride != 0 && !stride->uses(AtomKind::Loop) &&
                       !stride->uses(AtomKind::Value) && provably_le(0, *stride);
  return is_size ? stride : std::nullopt;
}

bool selects_slice(const Expr& offset, const Expr& stride, const Loop& loop) {
  return floor_div(offset, stride) - loop.extent() * floor_div(offset, stride * loop.extent()) ==
         loop.variable;
}

std::variant<Kernel, Refusal> join(Kernel first, Kernel second, Program& program) {
  const auto checks = [](const Instr& instr) { return instr.kind == Instr::Kind::Assert; };
  const auto mutates = [&](const Instr& instr) {
    return instr.writes() && program.buffers[instr.buffer].kind == Buffer::Kind::Input;
  };
  if (any_instr(first, checks) && any_instr(second, mutates)) {
    return Refusal{"a check must pass before an input is changed"};
  }
  if (const auto link = best_link(first, second)) match_loops(first, second, *link, program);
  keep_only_shared_loops(first, second.outer);
  keep_only_shared_loops(second, first.outer);
  std::ranges::move(second.stages, std::back_inserter(first.stages));
  return first;
}

}  // namespace braze::lowering
