#pragma once

// What the emulator shares with the code that it runs. Both compile this, so it includes nothing.

namespace braze::codegen_gpu::emulated {

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kLdsBytes = 256 * 1024;
/// Bytes after a launch's LDS that must stay as they are.
constexpr unsigned kLdsGuardBytes = 256;

/// Why a thread has stopped.
enum class Stop : int { AtWaveOperation, AtBarrier, AtEnd };

struct Index {
  unsigned x;
};

struct Thread {
  void* stack;
  Stop stop;
  unsigned wave_operations;
};

struct Machine {
  Index thread_index, block_index, block_size, grid_size;
  void (*kernel)(void** arguments);
  void** arguments;
  Thread* thread;
  void* scheduler_stack;
  const char* problem;  ///< Set by a thread that has done what a GPU would not survive.
  /// Leaves the caller's stack in `*save`, and goes on where `next` was left.
  void (*switch_stack)(void** save, void* next);
};

}  // namespace braze::codegen_gpu::emulated
