#pragma once

// How a thread waits for the others of its wave or block.

#include "codegen_gpu/driver/emulator/machine.h"

extern "C" {
braze::codegen_gpu::emulated::Machine braze_machine;
}
#define threadIdx braze_machine.thread_index

namespace braze::codegen_gpu::emulated {

inline void stop(Stop reason) {
  braze_machine.thread->stop = reason;
  braze_machine.switch_stack(&braze_machine.thread->stack, braze_machine.scheduler_stack);
}

inline void require(bool holds, const char* problem) {
  if (holds) return;
  braze_machine.problem = problem;
  stop(Stop::AtEnd);
}

// Waits for the wave, and returns the value that each of its lanes has given. A lane may be one
// operation ahead of those that still read, so operations take turns with two arrays.
template <int kWave, class T>
const T* exchange(const T& value) {
  static T given[2][kMostThreads];
  T* turn = given[braze_machine.thread->wave_operations++ % 2];
  turn[threadIdx.x] = value;
  asm volatile("" : : "r"(turn) : "memory");
  stop(Stop::AtWaveOperation);
  return turn + threadIdx.x / kWave * kWave;
}

}  // namespace braze::codegen_gpu::emulated
