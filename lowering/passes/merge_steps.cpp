#include "lowering/passes/merge_steps.h"

#include <algorithm>
#include <map>
#include <set>

#include "lowering/ir/estimates.h"
#include "lowering/ir/step_order.h"

namespace braze::lowering {
namespace {

/// A kernel that runs earlier keeps its temporaries for longer.
constexpr double kMostKeptElements = 1024;

}  // namespace

std::vector<std::vector<int>> group_kernels(const Program& program,
                                            std::span<const std::string> names) {
  const Estimates estimates(program.hints);
  const auto is_input = [&](BufferId id) {
    return program.buffers[id].kind == Buffer::Kind::Input;
  };
  const auto is_large_temporary = [&](BufferId id) {
    const Buffer& buffer = program.buffers[id];
    return buffer.kind == Buffer::Kind::Temporary &&
           estimates.elements(buffer.type.shape) > kMostKeptElements;
  };
  std::vector<std::vector<int>> groups;
  std::map<std::string, std::set<int>> open;  // Those since the last call or check.
  std::vector<int> last_read(program.buffers.size(), -1);
  std::vector<int> last_written = last_read;
  for (int k = 0; k < std::ssize(program.steps); ++k) {
    const ProgramStep& step = program.steps[k];
    const auto [reads, writes] = footprint_of(step);
    int after = -1;
    for (const BufferId id : reads) after = std::max(after, last_written[id]);
    for (const BufferId id : writes) after = std::max({after, last_written[id], last_read[id]});

    int group = static_cast<int>(groups.size());
    if (std::holds_alternative<Call>(step.action) || has_check(step)) {
      open.clear();
    } else if (!is_frozen(step, program) && std::ranges::none_of(writes, is_large_temporary)) {
      std::set<int>& alike = open[std::ranges::any_of(writes, is_input) ? "" : names[k]];
      if (const auto first = alike.upper_bound(after); first != alike.end()) group = *first;
      alike.insert(group);
    }
    if (group == std::ssize(groups)) groups.emplace_back();
    groups[group].push_back(k);
    for (const BufferId id : reads) last_read[id] = std::max(last_read[id], group);
    for (const BufferId id : writes) last_written[id] = group;
  }
  return groups;
}

}  // namespace braze::lowering
