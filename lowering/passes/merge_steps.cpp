#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/printer.h"
#include "lowering/ir/estimates.h"
#include "lowering/ir/step_order.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

/// A kernel that runs earlier keeps its temporaries for longer.
constexpr double kMostKeptElements = 1024;

/// True if the call touches `buffer` only at the position of each element in its result.
bool keeps_to_own_element(const Call& call, BufferId buffer) {
  if (std::ranges::count(call.arguments, buffer, &TensorRef::buffer) > 0) return false;
  if (!call.epilogue) return true;
  const std::vector<Loop>& loops = call.epilogue->outer;
  const Expr own = loops.back().variable +
                   (loops.size() > 1 ? loops.front().variable * columns_of(call) : Expr());
  return std::ranges::all_of(accesses_of(*call.epilogue), [&](const Instr* access) {
    return access->buffer != buffer || access->expr == own;
  });
}

/// Whether two GEMMs have the same left operand, and may run region by region in turn. One may use
/// what the other writes only if both are cut into the same regions, and only at its own element.
bool are_siblings(const ProgramStep& early, const ProgramStep& late, const Program& program) {
  const auto& first = std::get<Call>(early.action);
  const auto& second = std::get<Call>(late.action);
  if (first.arguments[0] != second.arguments[0]) return false;
  const auto what_decides_regions = [&](const Call& call) {
    const TensorRef& right = call.arguments[1];
    return std::tuple(graph::to_string(call.callee), call.arguments.size(), right.type,
                      right.strides, right.offset.is_constant(),
                      program.buffers[right.buffer].is_frozen());
  };
  const Footprint before = footprint_of(early);
  const Footprint after = footprint_of(late);
  const auto may_follow = [&](const std::vector<BufferId>& uses,
                              const std::vector<BufferId>& earlier) {
    return std::ranges::all_of(uses, [&](BufferId id) {
      return !std::ranges::binary_search(earlier, id) ||
             (keeps_to_own_element(first, id) && keeps_to_own_element(second, id) &&
              what_decides_regions(first) == what_decides_regions(second));
    });
  };
  return may_follow(after.reads, before.writes) && may_follow(after.writes, before.reads) &&
         may_follow(after.writes, before.writes);
}

/// Kernels that do the same ops cost about the same for each element, and so share threads well.
std::set<Op> ops_of(const Kernel& kernel) {
  std::set<Op> ops;
  for (const Stage& stage : kernel.stages) {
    for (const Instr& instr : stage.body) {
      if (instr.kind == Instr::Kind::Apply || instr.accumulates()) ops.insert(instr.op);
    }
  }
  return ops;
}

}  // namespace

void merge_steps(Program& program, const std::function<bool(const Call&)>& can_merge) {
  const Estimates estimates(program.hints);
  const auto is_input = [&](BufferId id) {
    return program.buffers[id].kind == Buffer::Kind::Input;
  };
  const auto is_large_temporary = [&](BufferId id) {
    const Buffer& buffer = program.buffers[id];
    return buffer.kind == Buffer::Kind::Temporary &&
           estimates.elements(buffer.type.shape) > kMostKeptElements;
  };
  const auto is_mergeable_gemm = [&](const ProgramStep& step) {
    const auto* call = std::get_if<Call>(&step.action);
    return call != nullptr && call->prologues.empty() && can_merge(*call);
  };
  std::vector<std::vector<ProgramStep>> groups;
  // The groups since the last call or check, by their ops. Those that change inputs are alike.
  std::map<std::optional<std::set<Op>>, std::set<int>> open;
  std::vector<int> last_read(program.buffers.size(), -1);
  std::vector<int> last_written = last_read;
  for (ProgramStep& step : std::exchange(program.steps, {})) {
    if (is_frozen(step, program)) {
      program.steps.push_back(std::move(step));
      continue;
    }
    const auto [reads, writes] = footprint_of(step);
    int after = -1;
    for (const BufferId id : reads) after = std::max(after, last_written[id]);
    for (const BufferId id : writes) after = std::max({after, last_written[id], last_read[id]});

    int group = static_cast<int>(groups.size());
    const auto* kernel = std::get_if<Kernel>(&step.action);
    if (kernel == nullptr || has_check(step)) {
      open.clear();
      const auto is_sibling = [&](const ProgramStep& early) {
        return is_mergeable_gemm(early) && are_siblings(early, step, program);
      };
      if (group > 0 && is_mergeable_gemm(step) && std::ranges::all_of(groups.back(), is_sibling))
        --group;
    } else if (std::ranges::none_of(writes, is_large_temporary)) {
      std::set<int>& alike =
          open[std::ranges::any_of(writes, is_input) ? std::nullopt
                                                     : std::optional(ops_of(*kernel))];
      if (const auto first = alike.upper_bound(after); first != alike.end()) group = *first;
      alike.insert(group);
    }
    step.joins_previous = group < std::ssize(groups);
    (step.joins_previous ? groups[group] : groups.emplace_back()).push_back(std::move(step));
    for (const BufferId id : reads) last_read[id] = std::max(last_read[id], group);
    for (const BufferId id : writes) last_written[id] = group;
  }
  for (auto& group : groups) std::ranges::move(group, std::back_inserter(program.steps));
}

}  // namespace braze::lowering
