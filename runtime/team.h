#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "runtime/step.h"

namespace braze::runtime {

/// How many of `threads` work of this many processor cycles repays waking.
int useful_threads(std::int64_t cycles, int threads);

/// A bound step, and how it is shared out.
struct Task {
  Task(BoundStep bound, int position, int available_threads);

  BoundStep step;
  int position = 0;  ///< In the plan.
  std::int64_t units = 0;
  int threads = 1;  ///< 1 for a self-threaded step too.
  bool balanced = false;
  bool self_threaded = false;
  std::int64_t scratch_per_thread = 0;
};

/// Runs the tasks in order, up to the first fault. With a `team` of 1 they run on the calling
/// thread; otherwise they share one parallel region, and none may be self-threaded.
void run_tasks(std::span<const Task> tasks, int team, const Frame& frame, std::byte* scratch);

/// The file of the OpenMP runtime whose threads these are.
std::string openmp_runtime();

}  // namespace braze::runtime
