#pragma once

#include <optional>
#include <set>
#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Null for any other step.
const node::HostCall* host_call_of(const ProgramStep& step);
bool is_control_flow(const ProgramStep& step);
/// Whether the step may raise an error.
bool has_check(const ProgramStep& step);

/// Which steps must run before which, kept up to date as steps are merged. Steps are named by
/// their positions when it was made.
class StepOrder {
 public:
  explicit StepOrder(const Program& program);

  /// The step that `step` is now a part of.
  int home_of(int step);
  /// The last step that has to run before `step`, or -1.
  [[nodiscard]] int last_before(int step) const;
  /// Whether no step between the two needs `early` to have run.
  [[nodiscard]] bool can_delay(int early, int late) const;
  /// The position, one of the two, at which both steps can run back to back.
  [[nodiscard]] std::optional<int> place_for_both(int early, int late) const;
  void merge(int step, int home);
  void remove_merged_steps(Program& program) const;

 private:
  void require(int earlier, int later);

  std::vector<int> homes_;
  std::vector<std::set<int>> before_;
  std::vector<std::set<int>> after_;
};

}  // namespace braze::lowering
