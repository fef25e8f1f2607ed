#include "runtime/phase.h"

#include <algorithm>
#include <mutex>

#include "runtime/arena.h"
#include "support/fork_safe_mutex.h"

namespace braze::runtime {
namespace {

using Segment = BoundPhase::Segment;

int first_phase_with_layout(const Buffer& buffer, std::span<const int> symbol_phases) {
  int phase = 0;
  const auto visit = [&](const Atom& atom) {
    ensure(atom.kind == AtomKind::Symbol && std::cmp_less(atom.id, symbol_phases.size()),
           "a buffer's layout uses an unknown symbol");
    phase = std::max(phase, symbol_phases[atom.id]);
  };
  for (const Expr& size : buffer.type.shape) size.for_each_variable(visit);
  for (const Expr& stride : buffer.strides) stride.for_each_variable(visit);
  return phase;
}

void assign_buffers(const Plan& plan, std::span<const int> symbol_phases,
                    std::vector<Phase>& phases) {
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == Buffer::Kind::Input) {
      ensure(first_phase_with_layout(buffer, symbol_phases) == 0,
             "the layout of input {} depends on a host call", buffer.index);
      phases.front().inputs.push_back(id);
    } else if (buffer.kind == Buffer::Kind::Output) {
      phases[first_phase_with_layout(buffer, symbol_phases)].outputs.push_back(id);
    } else if (buffer.kind == Buffer::Kind::Temporary && plan.lifetimes[id].first >= 0) {
      const auto [first, last] = plan.lifetimes[id];
      const auto phase = std::ranges::upper_bound(phases, first, {}, &Phase::end_step);
      ensure(phase != phases.end() &&
                 first_phase_with_layout(buffer, symbol_phases) <= phase - phases.begin(),
             "buffer {} is used before its size is known", id);
      phase->temporaries.push_back(id);
      phase->arena_last_step = std::max(phase->arena_last_step, last);
    }
  }
}

std::vector<Layout> layouts_of(const Plan& plan, std::span<const BufferId> ids,
                               std::span<const std::int64_t> symbols) {
  std::vector<Layout> layouts;
  layouts.reserve(ids.size());
  for (const BufferId id : ids) {
    layouts.push_back(evaluate_layout(plan.buffers[id].type, plan.buffers[id].strides, symbols));
  }
  return layouts;
}

Arena place_temporaries(const Plan& plan, const Phase& phase, std::span<const std::int64_t> symbols,
                        std::int64_t gap) {
  std::vector<ArenaRequest> requests;
  requests.reserve(phase.temporaries.size());
  for (const BufferId id : phase.temporaries) {
    const Buffer& buffer = plan.buffers[id];
    const std::int64_t bytes = evaluate_layout(buffer.type, buffer.strides, symbols).byte_span();
    requests.push_back({aligned_size(bytes) + gap, plan.lifetimes[id]});
  }
  return plan_arena(requests);
}

/// Groups steps, given in order. A parallel region reaches from a task with several threads to the
/// last such task before a host call or a self-threaded step; everything else runs outside.
class Segmenter {
 public:
  void add(const HostStep& step, int position) {
    flush();
    segments_.push_back({.last_step = position, .host_step = &step});
    region_open_ = false;
  }

  void add(Task task) {
    const int threads = task.threads;
    if (task.self_threaded) region_open_ = false;
    if (threads > 1 && !region_open_) {
      flush();
      segments_.emplace_back();
      region_open_ = true;
    }
    pending_.push_back(std::move(task));
    if (threads > 1) {
      append_pending();
      segments_.back().team = std::max(segments_.back().team, threads);
    }
  }

  std::vector<Segment> finish() && {
    flush();
    // OpenMP runtimes rebuild their team when its size changes, so all regions ask for the same.
    int team = 1;
    for (const Segment& segment : segments_) team = std::max(team, segment.team);
    for (Segment& segment : segments_) {
      if (segment.team > 1) segment.team = team;
    }
    return std::move(segments_);
  }

 private:
  void flush() {
    if (pending_.empty()) return;
    segments_.emplace_back();
    append_pending();
  }

  void append_pending() {
    segments_.back().last_step = pending_.back().position;
    std::ranges::move(pending_, std::back_inserter(segments_.back().tasks));
    pending_.clear();
  }

  std::vector<Segment> segments_;
  std::vector<Task> pending_;  ///< Single-threaded tasks that have no segment yet.
  bool region_open_ = false;
};

}  // namespace

std::vector<Phase> split_into_phases(const Plan& plan) {
  ensure(plan.lifetimes.size() == plan.buffers.size(), "a plan needs a lifetime for each buffer");
  std::vector<Phase> phases(1);
  std::vector<int> symbol_phases(plan.symbol_count, 0);
  for (int k = 0; k < std::ssize(plan.steps); ++k) {
    phases.back().end_step = k + 1;
    const auto* host_step = std::get_if<HostStep>(&plan.steps[k].action);
    if (host_step == nullptr || host_step->defines.empty()) continue;
    for (const int symbol : host_step->defines) {
      symbol_phases.at(symbol) = static_cast<int>(phases.size());
    }
    Phase& next = phases.emplace_back();
    next.first_step = next.end_step = k + 1;
  }
  for (int symbol = 0; symbol < plan.symbol_count; ++symbol) {
    for (Phase& phase : std::span(phases).subspan(symbol_phases[symbol])) {
      phase.known_symbols.push_back(symbol);
    }
  }
  assign_buffers(plan, symbol_phases, phases);
  return phases;
}

BoundPhase bind_phase(const Plan& plan, const Phase& phase, std::span<const std::int64_t> symbols,
                      int threads, std::int64_t gap) {
  BoundPhase bound;
  bound.inputs = layouts_of(plan, phase.inputs, symbols);
  bound.outputs = layouts_of(plan, phase.outputs, symbols);
  // Hosts and steps may count on sizes that do not overflow.
  for (const Layout& output : bound.outputs) aligned_size(output.byte_span());
  bound.handovers =
      plan_handovers(plan, {phase.inputs, bound.inputs}, {phase.outputs, bound.outputs});
  Arena arena = place_temporaries(plan, phase, symbols, gap);
  bound.offsets = std::move(arena.offsets);
  bound.arena_bytes = arena.bytes;

  Segmenter segmenter;
  for (int k = phase.first_step; k < phase.end_step; ++k) {
    const auto& action = plan.steps[k].action;
    if (const auto* host_step = std::get_if<HostStep>(&action)) {
      segmenter.add(*host_step, k);
      continue;
    }
    Task task(std::get<Step>(action)(symbols, threads), k, threads);
    if (task.units <= 0) continue;
    std::int64_t scratch = 0;
    if (__builtin_mul_overflow(task.scratch_per_thread, task.threads, &scratch)) scratch = -1;
    bound.scratch_bytes = std::max(bound.scratch_bytes, aligned_size(scratch));
    segmenter.add(std::move(task));
  }
  bound.segments = std::move(segmenter).finish();
  return bound;
}

std::shared_ptr<const BoundPhase> BindingCache::find(const Phase& phase,
                                                     std::span<const std::int64_t> symbols,
                                                     int threads) {
  const std::scoped_lock lock(fork_safe_mutex<BindingCache>());
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.threads == threads && std::ranges::all_of(phase.known_symbols, [&](int symbol) {
             return entry.symbols[symbol] == symbols[symbol];
           });
  });
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_.front().bound;
}

void BindingCache::insert(std::span<const std::int64_t> symbols, int threads,
                          std::shared_ptr<const BoundPhase> bound) {
  // Declared before the lock, so that an evicted binding is destroyed outside it.
  Entry entry{{symbols.begin(), symbols.end()}, threads, std::move(bound)};
  const std::scoped_lock lock(fork_safe_mutex<BindingCache>());
  if (entries_.size() < kCapacity) entries_.emplace_back();
  std::swap(entries_.back(), entry);
  std::rotate(entries_.begin(), entries_.end() - 1, entries_.end());
}

std::vector<Lifetime> lifetimes_in(std::span<const PlannedStep> steps,
                                   std::span<const Buffer> buffers) {
  std::vector<Lifetime> lifetimes(buffers.size());
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const BufferId id : steps[step].reads) lifetimes[id].extend_to(step);
    for (const BufferId id : steps[step].writes) lifetimes[id].extend_to(step);
  }
  return lifetimes;
}

}  // namespace braze::runtime
