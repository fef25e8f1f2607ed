#include "lowering/ir/step_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace braze::lowering {

const node::HostCall* host_call_of(const ProgramStep& step) {
  const auto* call = std::get_if<Call>(&step.action);
  return call != nullptr ? std::get_if<node::HostCall>(&call->callee) : nullptr;
}

bool is_control_flow(const ProgramStep& step) {
  const auto* call = std::get_if<Call>(&step.action);
  return call != nullptr && !control_flow_subgraphs(call->callee).empty();
}

bool has_check(const ProgramStep& step) {
  if (is_control_flow(step)) return true;
  const auto* kernel = std::get_if<Kernel>(&step.action);
  return kernel != nullptr && std::ranges::any_of(kernel->stages, [](const Stage& stage) {
           return std::ranges::count(stage.body, Instr::Kind::Assert, &Instr::kind) > 0;
         });
}

StepOrder::StepOrder(const Program& program)
    : homes_(program.steps.size()), before_(homes_.size()), after_(homes_.size()) {
  std::iota(homes_.begin(), homes_.end(), 0);
  std::vector<int> last_writer(program.buffers.size(), -1);
  std::vector<std::vector<int>> readers(program.buffers.size());
  // What the caller can see, a host call or a changed input, comes after the checks before it.
  std::vector<int> checks;
  std::vector<int> updates;
  int last_host_call = -1;
  int last_symbols = -1;
  for (const int id : homes_) {
    const ProgramStep& step = program.steps[id];
    const Footprint footprint = footprint_of(step);
    const auto* host_call = host_call_of(step);
    bool visible = host_call != nullptr;
    require(last_symbols, id);
    for (const BufferId buffer : footprint.reads) {
      require(last_writer[buffer], id);
      readers[buffer].push_back(id);
    }
    for (const BufferId buffer : footprint.writes) {
      require(std::exchange(last_writer[buffer], id), id);
      for (const int reader : std::exchange(readers[buffer], {})) require(reader, id);
      visible |= program.buffers[buffer].kind == Buffer::Kind::Input;
    }
    if (visible) {
      require(last_host_call, id);
      for (const int check : checks) require(check, id);
      updates.push_back(id);
    }
    if (host_call != nullptr) {
      for (const int update : std::exchange(updates, {})) require(update, id);
      checks.clear();
      last_host_call = id;
    }
    if (has_check(step)) checks.push_back(id);
    if (host_call != nullptr && !host_call->defines.empty()) last_symbols = id;
  }
}

void StepOrder::require(int earlier, int later) {
  if (earlier < 0 || earlier == later) return;
  before_[later].insert(earlier);
  after_[earlier].insert(later);
}

int StepOrder::home_of(int step) {
  while (homes_[step] != step) {
    homes_[step] = homes_[homes_[step]];
    step = homes_[step];
  }
  return step;
}

int StepOrder::last_before(int step) const {
  return before_[step].empty() ? -1 : *before_[step].rbegin();
}

bool StepOrder::can_delay(int early, int late) const {
  return after_[early].empty() || *after_[early].begin() >= late;
}

std::optional<int> StepOrder::place_for_both(int early, int late) const {
  if (last_before(late) <= early) return early;
  return can_delay(early, late) ? std::optional(late) : std::nullopt;
}

void StepOrder::merge(int step, int home) {
  homes_[step] = home;
  for (const int earlier : std::exchange(before_[step], {})) {
    after_[earlier].erase(step);
    require(earlier, home);
  }
  for (const int later : std::exchange(after_[step], {})) {
    before_[later].erase(step);
    require(home, later);
  }
}

void StepOrder::remove_merged_steps(Program& program) const {
  std::vector<ProgramStep> kept;
  for (std::size_t step = 0; step < homes_.size(); ++step) {
    if (std::cmp_equal(homes_[step], step)) kept.push_back(std::move(program.steps[step]));
  }
  program.steps = std::move(kept);
}

}  // namespace braze::lowering
