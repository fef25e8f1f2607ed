#include "runtime/team.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <omp.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <vector>

#include "runtime/arena.h"

namespace braze::runtime {
namespace {

/// A few times what it costs to start and join a thread that is waiting for work.
constexpr std::int64_t kCyclesPerThread = 8192;

/// Cores differ in speed, so the end of each thread's share of a long task goes to whichever thread
/// is free first. Shorter tasks gain more from meeting the same rows as the step before.
constexpr std::int64_t kBalancedCyclesPerThread = 1 << 17;
constexpr std::int64_t kChunksPerShare = 16;
constexpr std::int64_t kSparePart = 3;
constexpr int kMostHelped = 4;
/// Weights that are fetched further ahead would be out of the cache again.
constexpr std::size_t kMostStepsAhead = 3;
/// A core's prefetcher runs on past the end of its scratch, and would take the lines that the next
/// thread is writing.
constexpr std::int64_t kScratchGap = 4096;

/// OpenMP's own barrier cannot leave out the threads that a region has no work for.
class Barrier {
 public:
  void arrive_and_wait(int members) {
    const std::uint32_t round = round_.load(std::memory_order_relaxed);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == members) {
      arrived_.store(0, std::memory_order_relaxed);
      round_.store(round + 1);
      if (sleepers_.load() > 0) futex(FUTEX_WAKE_PRIVATE, INT_MAX);
      return;
    }
    // The thread that we wait for may need this very core, so sleep in the end. Yielding instead,
    // as std::atomic::wait does first, would give a busy process a whole time slice at each
    // barrier.
    static const int processors = omp_get_num_procs();
    const std::uint64_t end = __rdtsc() + (members <= processors ? kSpinCycles : 0);
    while (round_.load(std::memory_order_acquire) == round) {
      _mm_pause();
      if (__rdtsc() < end) continue;
      ++sleepers_;
      futex(FUTEX_WAIT_PRIVATE, round);
      --sleepers_;
    }
  }

 private:
  static constexpr std::uint64_t kSpinCycles = 1 << 18;

  void futex(int operation, std::uint32_t value) {
    syscall(SYS_futex, &round_, operation, value, nullptr);
  }

  alignas(kCacheLine) std::atomic<int> arrived_ = 0;
  alignas(kCacheLine) std::atomic<std::uint32_t> round_ = 0;
  std::atomic<int> sleepers_ = 0;
};

/// Gives this thread another's rounding and denormal modes for a while.
class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(unsigned mode) : differs_(((own_ ^ mode) & ~_MM_EXCEPT_MASK) != 0) {
    if (differs_) _mm_setcsr(mode);
  }
  ~ScopedFloatMode() {
    if (differs_) _mm_setcsr(own_);
  }

 private:
  unsigned own_ = _mm_getcsr();
  bool differs_;
};

bool faulted(const Frame& frame) {
  return std::atomic_ref(*frame.status).load(std::memory_order_relaxed) != 0;
}

/// The spare chunks of one thread's share that are taken. The owner takes them from the front, so
/// that its work stays in order, and others from the back.
class alignas(kCacheLine) Claims {
 public:
  void reset() { taken_.store(0, std::memory_order_relaxed); }

  /// A chunk's position among `chunks`, or -1 if none is left.
  std::int64_t take(bool as_owner, std::int64_t chunks) {
    const int taken = taken_.fetch_add(as_owner ? 1 : kFromBack, std::memory_order_relaxed);
    if (taken % kFromBack + taken / kFromBack >= chunks) return -1;
    return as_owner ? taken % kFromBack : chunks - 1 - taken / kFromBack;
  }

 private:
  static constexpr int kFromBack = 256;
  std::atomic<int> taken_ = 0;
};

/// How a task's units are divided: a share for each thread, whose last chunks are spare.
struct Shares {
  Shares(const Task& task, int members)
      : count(std::min(task.threads, members)),
        each(task.units / count),
        extra(task.units % count),
        chunk(std::max<std::int64_t>(each / kChunksPerShare, 1)),
        spare(task.balanced ? each / chunk / kSparePart : 0) {}

  [[nodiscard]] std::int64_t start_of(int owner) const {
    return owner * each + std::min<std::int64_t>(owner, extra);
  }
  [[nodiscard]] std::int64_t spare_start(int owner, std::int64_t position) const {
    return start_of(owner + 1) - (spare - position) * chunk;
  }

  int count;
  std::int64_t each, extra, chunk, spare;
};

/// The weights that `thread` needs first in the tasks after the first of `tasks`.
MemoryRuns later_weights(std::span<const Task> tasks, int thread, int members, const Frame& frame) {
  if (!tasks.front().step.first_weights) return {};
  for (const Task& task : tasks.subspan(1, std::min(tasks.size() - 1, kMostStepsAhead))) {
    if (!task.step.first_weights) continue;
    const Shares shares(task, members);
    if (thread >= shares.count) break;
    return task.step.first_weights(frame, shares.start_of(thread), shares.spare_start(thread, 0));
  }
  return {};
}

/// Does this thread's part of the first of `tasks`.
void run_share(std::span<const Task> tasks, int thread, int members, Claims* claims,
               const Frame& frame, std::byte* scratch) {
  const Task& task = tasks.front();
  const Shares shares(task, members);
  if (thread >= shares.count) return;
  const auto run = [&](std::int64_t begin, std::int64_t end, bool is_own) {
    Frame own = frame;
    own.upcoming = task.step.first_weights && is_own && end < shares.start_of(thread + 1)
                       ? task.step.first_weights(frame, end, end + shares.chunk)
                       : later_weights(tasks, thread, members, frame);
    task.step.run(own, begin, end, scratch + thread * task.scratch_per_thread);
  };
  run(shares.start_of(thread), shares.spare_start(thread, 0), true);
  for (int next = 0; shares.spare > 0 && next < std::min(shares.count, 1 + kMostHelped); ++next) {
    const int owner = (thread + next) % shares.count;
    for (std::int64_t claim = 0; (claim = claims[owner].take(next == 0, shares.spare)) >= 0;) {
      const std::int64_t begin = shares.spare_start(owner, claim);
      run(begin, begin + shares.chunk, next == 0);
    }
  }
}

/// Tasks take turns with the two halves of `claims`, so that one can be reset while one is in use.
void run_as_member(std::span<const Task> tasks, int thread, int members, Barrier& barrier,
                   std::span<Claims> claims, const Frame& frame, std::byte* scratch) {
  const std::size_t half = claims.size() / 2;
  for (std::size_t k = 0; k < tasks.size(); ++k) {
    if (k > 0 && (tasks[k - 1].threads > 1 || tasks[k].threads > 1)) {
      barrier.arrive_and_wait(members);
    }
    if (k + 1 < tasks.size() && tasks[k + 1].balanced) claims[(k + 1) % 2 * half + thread].reset();
    // Threads may notice a fault at different steps, so all of them go on to meet at each barrier.
    if (faulted(frame)) continue;
    run_share(tasks.subspan(k), thread, members, claims.data() + k % 2 * half, frame, scratch);
  }
}

}  // namespace

int useful_threads(std::int64_t cycles, int threads) {
  return static_cast<int>(std::clamp<std::int64_t>(cycles / kCyclesPerThread, 1, threads));
}

std::string openmp_runtime() {
  Dl_info found{};
  return dladdr(reinterpret_cast<void*>(&omp_get_thread_num), &found) != 0 ? found.dli_fname : "";
}

Task::Task(BoundStep bound, int position, int available_threads)
    : step(std::move(bound)), position(position) {
  const BoundStep::Work work = step.work;
  units = work.units;
  self_threaded = work.self_threaded;
  scratch_per_thread = aligned_size(static_cast<std::int64_t>(work.scratch_bytes));
  if (!self_threaded && units > 1) {
    threads = static_cast<int>(
        std::min<std::int64_t>(useful_threads(work.cycles, available_threads), units));
    balanced =
        threads > 1 && !work.needs_long_ranges && work.cycles / threads >= kBalancedCyclesPerThread;
    if (threads > 1 && scratch_per_thread > 0) scratch_per_thread += kScratchGap;
  }
}

void run_tasks(std::span<const Task> tasks, int team, const Frame& frame, std::byte* scratch) {
  if (team == 1) {
    Frame own = frame;
    for (; !tasks.empty() && !faulted(frame); tasks = tasks.subspan(1)) {
      own.upcoming = later_weights(tasks, 0, 1, frame);
      tasks.front().step.run(own, 0, tasks.front().units, scratch);
    }
    return;
  }
  const int wanted = std::ranges::max_element(tasks, {}, &Task::threads)->threads;
  const unsigned float_mode = _mm_getcsr();
  Barrier barrier;
  std::vector<Claims> claims(std::ranges::any_of(tasks, &Task::balanced) ? 2 * wanted : 0);
#pragma omp parallel num_threads(team)
  {
    const int members = std::min(wanted, omp_get_num_threads());
    const int thread = omp_get_thread_num();
    if (thread < members) {
      const ScopedFloatMode mode(float_mode);
      run_as_member(tasks, thread, members, barrier, claims, frame, scratch);
    }
  }
}

}  // namespace braze::runtime
