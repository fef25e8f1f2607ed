#include "lowering/ir/detached_kernel.h"

#include <algorithm>

namespace braze::lowering {
namespace {

/// The position of `id` in `ids`, to which it is added if it is new.
int position_in(std::vector<int>& ids, int id) {
  const auto position = std::ranges::find(ids, id) - ids.begin();
  if (position == std::ssize(ids)) ids.push_back(id);
  return static_cast<int>(position);
}

}  // namespace

DetachedKernel detach(const Kernel& kernel, const Program& program) {
  DetachedKernel result{kernel, {}, {}, {}, 0};
  std::vector<int> loop_ids;
  std::vector<int> tags;
  const auto renumber = [&](Expr& expr) {
    expr = expr.substitute([&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind != AtomKind::Loop) return std::nullopt;
      return Expr::variable(AtomKind::Loop, position_in(loop_ids, atom.id), atom.extent());
    });
  };
  for (Loop& loop : result.kernel.outer) renumber(loop.variable);
  for (Stage& stage : result.kernel.stages) {
    for (Loop& loop : stage.loops) renumber(loop.variable);
    for (Instr& instr : stage.body) {
      renumber(instr.expr);
      if (instr.accesses()) instr.buffer = position_in(result.buffer_ids, instr.buffer);
      if (instr.has_effect()) {
        instr.tag = position_in(instr.writes() ? tags : result.fault_ids, instr.tag);
      }
    }
  }
  for (const BufferId id : result.buffer_ids) result.buffers.push_back(program.buffers[id]);
  result.loop_count = static_cast<int>(loop_ids.size());
  return result;
}

}  // namespace braze::lowering
