#include <algorithm>
#include <iterator>
#include <set>

#include "lowering/ir/loop_transforms.h"
#include "lowering/ir/step_order.h"
#include "lowering/passes/fusion_rules.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

/// Looking at a few recent users of each buffer keeps the pass linear.
constexpr std::size_t kRecentUsers = 4;

class Fuser {
 public:
  Fuser(Program& program, const Tuning& tuning)
      : program_(program),
        tuning_(tuning),
        estimates_(program.hints),
        order_(program),
        users_(program.buffers.size()) {}

  std::vector<FusionRefusal> run() && {
    for (int step = 0; step < static_cast<int>(program_.steps.size()); ++step) {
      if (!std::holds_alternative<Kernel>(program_.steps[step].action)) continue;
      const Footprint footprint = footprint_of(program_.steps[step]);
      std::vector<BufferId> buffers;
      std::ranges::set_union(footprint.reads, footprint.writes, std::back_inserter(buffers));
      for (const int candidate : candidates(buffers)) try_to_fuse(candidate, step);
      for (const BufferId buffer : buffers) users_[buffer].push_back(step);
    }
    order_.remove_merged_steps(program_);
    return std::move(refusals_);
  }

 private:
  /// Latest first: once a kernel has joined that one, earlier ones can often follow.
  std::vector<int> candidates(const std::vector<BufferId>& buffers) {
    std::set<int, std::greater<>> found;
    for (const BufferId buffer : buffers) {
      const std::span users = users_[buffer];
      for (const int user : users.last(std::min(users.size(), kRecentUsers))) {
        found.insert(order_.home_of(user));
      }
    }
    return {found.begin(), found.end()};
  }

  std::variant<Kernel, Refusal> joined(const Kernel& first, const Kernel& second) {
    if (auto refusal = too_large_together(first, second)) return *refusal;
    auto result = join(first, second, program_);
    if (auto* kernel = std::get_if<Kernel>(&result)) {
      if (auto refusal = unprofitable(first, second, *kernel, estimates_, tuning_)) return *refusal;
      normalize_loops(*kernel, program_);
    }
    return result;
  }

  void try_to_fuse(int one, int other) {
    const auto [early, late] = std::minmax({order_.home_of(one), order_.home_of(other)});
    if (early == late) return;
    ProgramStep& first = program_.steps[early];
    ProgramStep& second = program_.steps[late];
    if (is_frozen(first, program_) != is_frozen(second, program_)) return;
    const auto home = order_.place_for_both(early, late);
    auto result = home ? joined(std::get<Kernel>(first.action), std::get<Kernel>(second.action))
                       : Refusal{"another step must run between them"};
    if (auto* refusal = std::get_if<Refusal>(&result); refusal || !home) {
      const auto last = [](const std::vector<int>& list) {
        return list.empty() ? -1 : list.back();
      };
      refusals_.push_back({last(first.origins), last(second.origins), std::move(refusal->reason)});
      return;
    }
    ProgramStep fused{std::get<Kernel>(std::move(result)), {}};
    std::ranges::set_union(first.origins, second.origins, std::back_inserter(fused.origins));
    first = second = {};
    program_.steps[*home] = std::move(fused);
    order_.merge(*home == early ? late : early, *home);
  }

  Program& program_;
  Tuning tuning_;
  Estimates estimates_;
  StepOrder order_;
  std::vector<std::vector<int>> users_;  ///< The kernels so far that use each buffer.
  std::vector<FusionRefusal> refusals_;
};

}  // namespace

std::vector<FusionRefusal> fuse_kernels(Program& program, const Tuning& tuning) {
  hoist_small_kernels(program);
  return Fuser(program, tuning).run();
}

}  // namespace braze::lowering
