#include "runtime/executable.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "runtime/arena.h"
#include "runtime/host.h"
#include "runtime/pages.h"
#include "runtime/phase.h"
#include "runtime/scratch_pool.h"

namespace braze::runtime {
namespace {

constexpr std::int64_t kGapBytes = kCacheLine;
constexpr std::byte kGapPattern{0xA5};

/// When the host may free one of its results.
struct Release {
  int after_step = 0;
  int call = 0;
  int result = 0;
};

std::vector<Release> schedule_releases(const Plan& plan) {
  std::vector<Release> releases;
  for (int k = 0; k < std::ssize(plan.steps); ++k) {
    const auto* call = std::get_if<HostStep>(&plan.steps[k].action);
    if (call == nullptr) continue;
    for (const BufferId id : call->results) {
      releases.push_back({std::max(k, plan.lifetimes[id].last), call->id, plan.buffers[id].index});
    }
  }
  std::ranges::stable_sort(releases, {}, &Release::after_step);
  return releases;
}

int count_of(Buffer::Kind kind, const Plan& plan) {
  int count = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == kind) count = std::max(count, buffer.index + 1);
  }
  return count;
}

class StepsScope {
 public:
  explicit StepsScope(Host& host) : host_(host) { host_.begin_steps(); }
  ~StepsScope() { host_.end_steps(); }

 private:
  Host& host_;
};

}  // namespace

struct Executable::State {
  State(Plan whole_plan, bool check)
      : plan(std::move(whole_plan)), check_overruns(check && !plan.has_device_memory()) {
    for (std::size_t k = 0; k < plan.steps.size(); ++k) {
      // A loop might never end on what a failed check has left.
      awaits_checks[k] = plan.steps[k].is_control_flow;
      for (const BufferId id : plan.steps[k].writes) {
        const Buffer& buffer = plan.buffers.at(id);
        if (buffer.kind == Buffer::Kind::Input)
          updated_inputs[buffer.index] = awaits_checks[k] = true;
      }
    }
  }

  std::shared_ptr<const BoundPhase> bind(std::size_t index, std::span<const std::int64_t> symbols,
                                         int threads) {
    const Phase& phase = phases[index];
    if (auto found = bindings[index].find(phase, symbols, threads)) return found;
    std::vector<std::int64_t> known(symbols.size(), 0);
    for (const int symbol : phase.known_symbols) known[symbol] = symbols[symbol];
    auto bound = std::make_shared<const BoundPhase>(
        bind_phase(plan, phase, known, threads, check_overruns ? kGapBytes : 0));
    bindings[index].insert(known, threads, bound);
    return bound;
  }

  const Plan plan;
  const bool check_overruns;
  const Freezer freezer{plan};
  const std::vector<Phase> phases = split_into_phases(plan);
  const std::vector<Release> releases = schedule_releases(plan);
  const int input_count = count_of(Buffer::Kind::Input, plan);
  const int output_count = count_of(Buffer::Kind::Output, plan);
  std::vector<bool> updated_inputs = std::vector<bool>(input_count);
  std::vector<bool> awaits_checks = std::vector<bool>(plan.steps.size());  ///< By step.
  std::vector<BindingCache> bindings = std::vector<BindingCache>(phases.size());
};

/// One run of an executable. Its tables lie in the first phase's scratch memory, before the arena,
/// so that it allocates nothing.
class Executable::Call {
 public:
  Call(State& state, Host& host, int threads, std::span<double> step_seconds)
      : state_(state), plan_(state.plan), host_(host), threads_(threads), seconds_(step_seconds) {}

  void run(std::span<const DLTensor> given, std::span<const std::int64_t> symbols) {
    if (plan_.has_device_memory()) stream_ = host_.stream();
    bound_ = state_.bind(0, symbols, threads_);
    const std::span<const DLTensor> inputs = conforming(given);
    FrozenValues own;
    const FrozenValues* frozen = plan_.frozen_steps.empty() ? &own : host_.frozen_values(inputs);
    if (frozen == nullptr) state_.freezer.refresh(own, inputs, {}, threads_, stream_);
    start(inputs, symbols);
    state_.freezer.place(frozen != nullptr ? *frozen : own, buffers_);
    run_steps();
    for (int k = 0; k < std::ssize(with_copies_); ++k) {
      if (state_.updated_inputs[k] && inputs[k].data != given[k].data)
        host_.copy_back(k, given[k], inputs[k]);
    }
  }

 private:
  std::span<const DLTensor> conforming(std::span<const DLTensor> inputs) {
    const Phase& phase = state_.phases.front();
    for (std::size_t k = 0; k < phase.inputs.size(); ++k) {
      const int index = plan_.buffers[phase.inputs[k]].index;
      if (conforms(inputs[index], bound_->inputs[k], plan_.memory())) continue;
      if (with_copies_.empty()) with_copies_.assign(inputs.begin(), inputs.end());
      with_copies_[index] = host_.copy_input(index, inputs[index], bound_->inputs[k]);
      require_conforming(index, with_copies_[index], bound_->inputs[k], plan_.memory());
    }
    return with_copies_.empty() ? inputs : with_copies_;
  }

  void run_steps() {
    if (plan_.device && !plan_.faults.empty()) watch_ = plan_.device->watch_faults(stream_);
    const StepsScope scope(host_);
    run_segments();
    for (std::size_t index = 1; index < state_.phases.size(); ++index) {
      start_later_phase(index);
      run_segments();
    }
    // Last, so that the device has the rest of the call to do while the next one is launched.
    await_checks();
    // The last steps may have had no work, and so no segment.
    hand_over_before(static_cast<int>(plan_.steps.size()));
    release_results(static_cast<int>(plan_.steps.size()));
  }

  void start(std::span<const DLTensor> inputs, std::span<const std::int64_t> symbols) {
    const Phase& phase = state_.phases.front();
    const std::int64_t tables =
        aligned_size(std::ssize(plan_.buffers) * sizeof(void*) + symbols.size_bytes());
    first_memory_ = Scratch(tables + host_bytes());
    symbols_ = {reinterpret_cast<std::int64_t*>(first_memory_.data()), symbols.size()};
    buffers_ = {reinterpret_cast<void**>(first_memory_.data() + symbols.size_bytes()),
                plan_.buffers.size()};
    std::ranges::copy(symbols, symbols_.begin());
    std::ranges::fill(buffers_, usable_address(nullptr));

    for (const BufferId id : phase.inputs)
      buffers_[id] = usable_address(data_of(inputs[plan_.buffers[id].index]));
    place_buffers(phase, first_memory_.data() + tables);
  }

  void start_later_phase(std::size_t index) {
    const Phase& phase = state_.phases[index];
    std::erase_if(later_memory_, [&](const auto& held) { return held.first < phase.first_step; });
    bound_ = state_.bind(index, symbols_, threads_);
    later_memory_.emplace_back(phase.arena_last_step, Scratch(host_bytes()));
    place_buffers(phase, later_memory_.back().second.data());
  }

  [[nodiscard]] std::int64_t phase_bytes() const {
    return bound_->arena_bytes + bound_->scratch_bytes;
  }
  [[nodiscard]] std::int64_t host_bytes() const {
    return plan_.has_device_memory() ? 0 : phase_bytes();
  }

  void place_buffers(const Phase& phase, std::byte* arena) {
    if (phase_bytes() > host_bytes()) arena = host_.allocate_on_device(phase_bytes());
    for (std::size_t k = 0; k < phase.temporaries.size(); ++k) {
      buffers_[phase.temporaries[k]] = arena + bound_->offsets[k];
    }
    step_scratch_ = arena + bound_->arena_bytes;
    if (state_.phases.size() == 1 && host_.frees_inputs()) {
      handovers_ = bound_->handovers;
    } else {
      std::size_t bytes = 0;
      for (const Layout& output : bound_->outputs) bytes += output.byte_span();
      if (!plan_.device) keep_heap_for(bytes);
      for (std::size_t k = 0; k < phase.outputs.size(); ++k) allocate_output(phase, k);
    }
  }

  void allocate_output(const Phase& phase, std::size_t k) {
    const int index = plan_.buffers[phase.outputs[k]].index;
    void* data = host_.allocate_output(index, bound_->outputs[k]);
    if (data == nullptr && !bound_->outputs[k].empty()) {
      fail(ErrorKind::OutOfMemory, "cannot allocate output {}, {}", index,
           to_string(bound_->outputs[k]));
    }
    if (!plan_.device) prefer_huge_pages(data, bound_->outputs[k].byte_span());
    buffers_[phase.outputs[k]] = usable_address(data);
  }

  void hand_over_before(int step) {
    const Phase& phase = state_.phases.front();
    for (; !handovers_.empty() && handovers_[0].before_step <= step;
         handovers_ = handovers_.subspan(1)) {
      std::vector<int> indices = handovers_[0].inputs;
      for (int& input : indices) input = plan_.buffers[phase.inputs[input]].index;
      host_.free_inputs(indices);
      for (const int k : handovers_[0].outputs) allocate_output(phase, k);
    }
  }

  void run_segments() {
    for (const BoundPhase::Segment& segment : bound_->segments) {
      if (segment.host_step != nullptr) {
        hand_over_before(segment.last_step);
        timed(segment.last_step, [&] {
          run_host_step(plan_, plan_.steps[segment.last_step], host_, buffers_, symbols_);
        });
      }
      for (std::span tasks = segment.tasks; !tasks.empty();) {
        hand_over_before(tasks[0].position);
        tasks = tasks.subspan(run_some(tasks, segment.team));
      }
      release_results(segment.last_step);
    }
  }

  /// Returns how many of the tasks have run.
  std::size_t run_some(std::span<const Task> tasks, int team) {
    if (!seconds_.empty() || state_.check_overruns || host_.watches_steps()) {
      run_observed(tasks[0], team);
      return 1;
    }
    if (!handovers_.empty()) {
      tasks = {tasks.begin(),
               std::ranges::lower_bound(tasks, handovers_[0].before_step, {}, &Task::position)};
    }
    run_native(tasks, team);
    return tasks.size();
  }

  void run_native(std::span<const Task> tasks, int team) {
    std::int32_t status = 0;
    const Frame frame{
        buffers_.data(), symbols_.data(), &status, stream_, watch_ ? watch_->status() : nullptr, {},
        &host_};
    if (plan_.device) return run_on_device(tasks, frame);
    run_tasks(tasks, team, frame, step_scratch_);
    raise_fault(status);
  }

  void run_on_device(std::span<const Task> tasks, const Frame& frame) {
    const Device& device = *plan_.device;
    const bool waits = !plan_.has_device_memory() || device.is_synchronous() || !seconds_.empty();
    try {
      for (const Task& task : tasks) {
        if (state_.awaits_checks[task.position]) await_checks();
        run_tasks({&task, 1}, 1, frame, step_scratch_);
        if (watch_ && plan_.steps[task.position].has_checks) watch_->follow_checks();
      }
    } catch (...) {
      // Earlier steps may still use host memory that is about to be freed.
      if (waits) device.wait(stream_);
      throw;
    }
    if (!waits) return;
    device.wait(stream_);
    await_checks();
  }

  void await_checks() {
    if (watch_) raise_fault(watch_->wait_for_checks());
  }

  void raise_fault(std::int32_t number) const {
    if (number == 0) return;
    ensure(number > 0 && number <= std::ssize(plan_.faults), "unknown fault {}", number);
    const Fault& fault = plan_.faults[number - 1];
    fail(fault.kind, "{}", fault.message);
  }

  void run_observed(const Task& task, int team) {
    const std::vector<std::span<std::byte>> gaps = gaps_after_writes(task.position);
    for (const std::span<std::byte> gap : gaps) std::ranges::fill(gap, kGapPattern);
    host_.enter_step(plan_.steps[task.position].description);
    timed(task.position, [&] { run_native({&task, 1}, task.threads > 1 ? team : 1); });
    host_.leave_step();
    for (const std::span<std::byte> gap : gaps) {
      ensure(std::ranges::count(gap, kGapPattern) == kGapBytes, "{} wrote past the end of a buffer",
             plan_.steps[task.position].description);
    }
  }

  [[nodiscard]] std::vector<std::span<std::byte>> gaps_after_writes(int position) const {
    std::vector<std::span<std::byte>> gaps;
    if (!state_.check_overruns) return gaps;
    for (const BufferId id : plan_.steps[position].writes) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.kind != Buffer::Kind::Temporary) continue;
      const std::int64_t bytes = evaluate_layout(buffer.type, buffer.strides, symbols_).byte_span();
      gaps.emplace_back(static_cast<std::byte*>(buffers_[id]) + bytes, kGapBytes);
    }
    return gaps;
  }

  template <class Action>
  void timed(int position, const Action& action) {
    if (seconds_.empty()) return action();
    const auto start = std::chrono::steady_clock::now();
    action();
    seconds_[position] +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void release_results(int last_step) {
    const std::vector<Release>& releases = state_.releases;
    while (next_release_ < releases.size() && releases[next_release_].after_step <= last_step) {
      const Release& release = releases[next_release_++];
      host_.release(release.call, release.result);
    }
  }

  State& state_;
  const Plan& plan_;
  Host& host_;
  int threads_;
  std::span<double> seconds_;

  std::shared_ptr<const BoundPhase> bound_;
  std::vector<DLTensor> with_copies_;  ///< All the inputs, if any has needed a copy.
  Scratch first_memory_;
  std::vector<std::pair<int, Scratch>> later_memory_;  ///< With the last step that uses each.
  std::span<void*> buffers_;
  std::span<std::int64_t> symbols_;
  std::byte* step_scratch_ = nullptr;
  std::span<const Handover> handovers_;  ///< Those that are still to come.
  std::size_t next_release_ = 0;
  void* stream_ = nullptr;
  std::unique_ptr<FaultWatch> watch_;
};

Executable::Executable(Plan plan, bool check_overruns)
    : state_(std::make_unique<State>(std::move(plan), check_overruns)) {}

Executable::~Executable() = default;

const Plan& Executable::plan() const { return state_->plan; }

const Freezer& Executable::freezer() const { return state_->freezer; }

int Executable::input_count() const { return state_->input_count; }

int Executable::output_count() const { return state_->output_count; }

bool Executable::updates_input(int input) const {
  return input >= 0 && input < input_count() && state_->updated_inputs[input];
}

void Executable::run(std::span<const DLTensor> inputs, std::span<const std::int64_t> symbols,
                     Host& host, int threads, std::span<double> step_seconds) const {
  if (std::ssize(inputs) != input_count() || std::ssize(symbols) != plan().symbol_count) {
    fail(ErrorKind::InvalidArgument, "the graph takes {} tensors and {} symbols, not {} and {}",
         input_count(), plan().symbol_count, inputs.size(), symbols.size());
  }
  if (threads < 1) fail(ErrorKind::InvalidArgument, "cannot run on {} threads", threads);
  if (!step_seconds.empty() && step_seconds.size() != plan().steps.size()) {
    fail(ErrorKind::InvalidArgument, "the graph has {} steps to time, not {}", plan().steps.size(),
         step_seconds.size());
  }
  try {
    Call(*state_, host, threads, step_seconds).run(inputs, symbols);
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::OutOfMemory, "out of memory while running a graph");
  }
}

}  // namespace braze::runtime
