#include "support/worker_threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <exception>
#include <thread>
#include <vector>

#include "support/progress.h"

namespace braze {
namespace {

// Clang recurses on the depth of an expression. Only the pages that are used cost memory.
constexpr std::size_t kStackBytes = std::size_t{64} << 20;
// A container's CPU quota does not show in the affinity mask, and each worker holds a compiler.
constexpr std::size_t kMaxWorkers = 32;

std::size_t usable_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0) return CPU_COUNT(&cpus);
  return std::max(1U, std::thread::hardware_concurrency());
}

struct Queue {
  std::size_t count;
  const std::function<void(std::size_t)>& task;
  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> done = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr first_error = nullptr;
};

void* drain(void* argument) {
  Queue& queue = *static_cast<Queue*>(argument);
  try {
    for (std::size_t i = queue.next++; i < queue.count && !queue.failed; i = queue.next++) {
      queue.task(i);
      ++queue.done;
    }
  } catch (...) {
    if (!queue.failed.exchange(true)) queue.first_error = std::current_exception();
  }
  return nullptr;
}

bool joins_soon(pthread_t worker) {
  constexpr long kSecond = 1'000'000'000;
  timespec end{};
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_nsec += kSecond / 5;
  end = {end.tv_sec + (end.tv_nsec / kSecond), end.tv_nsec % kSecond};
  return pthread_timedjoin_np(worker, nullptr, &end) != ETIMEDOUT;
}

}  // namespace

void run_on_workers(std::string_view activity, std::size_t count,
                    const std::function<void(std::size_t)>& task) {
  Queue queue{.count = count, .task = task};
  std::vector<pthread_t> workers(std::min({count, usable_cpus(), kMaxWorkers}));

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  std::size_t started = 0;
  while (started < workers.size() &&
         pthread_create(&workers[started], &attributes, drain, &queue) == 0) {
    ++started;
  }
  pthread_attr_destroy(&attributes);

  if (started == 0) drain(&queue);
  Progress progress(activity, count);
  for (std::size_t i = 0; i < started; ++i) {
    while (!joins_soon(workers[i])) progress.show(queue.done);
  }
  if (queue.first_error) std::rethrow_exception(queue.first_error);
}

}  // namespace braze
