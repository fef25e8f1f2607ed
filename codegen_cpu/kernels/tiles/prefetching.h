#pragma once

#include "codegen_cpu/kernels/gemm/prefetching.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// Tiles use weights about as fast as memory gives them. So this spreads its fetches evenly over
/// all calls, however many each needs, and walks eight parts in turn.
class TilePrefetcher {
 public:
  TilePrefetcher() = default;
  TilePrefetcher(MemoryRuns runs, Index calls) : calls_(calls) {
    if (runs.count <= 0 || runs.length <= 0) return;
    cursor_ = PrefetchCursor<kParts>(runs);
    pace_ = smaller(cursor_.lines(), kMostAtOnce * calls);
  }

  BZ_INLINE void operator()() {
    for (due_ += pace_; due_ >= calls_; due_ -= calls_) {
      if (!cursor_.fetch()) pace_ = due_ = 0;
    }
  }

 private:
  static constexpr Index kParts = 8;
  static constexpr Index kMostAtOnce = 8;

  Index calls_ = 1, pace_ = 0, due_ = 0;
  PrefetchCursor<kParts> cursor_;
};

/// Fetches a few small operands line by line, one after the other. They often lie in another core's
/// cache.
class OperandPrefetcher {
 public:
  void add(const MemoryRuns& runs) {
    if (runs.count <= 0 || runs.length <= 0) return;
    waiting_[count_++] = runs;
    lines_ += runs.count * (runs.length / kLineBytes + 1);
  }
  /// It aims to be done within this many calls.
  void start(Index calls) { pace_ = smaller(lines_ / calls + 1, kMostAtOnce); }

  BZ_INLINE void operator()() {
    for (Index k = pace_; k > 0; --k, at_ += kLineBytes) {
      if (at_ >= run_end_ && !next_run()) return;
      prefetch(reinterpret_cast<const void*>(at_));
    }
  }

 private:
  static constexpr Index kLineBytes = 64;
  static constexpr Index kMostAtOnce = 16;

  BZ_INLINE bool next_run() {
    if (count_ == 0) {
      pace_ = 0;
      return false;
    }
    MemoryRuns& runs = waiting_[count_ - 1];
    const auto first = reinterpret_cast<std::uintptr_t>(runs.first);
    at_ = first & -kLineBytes;
    run_end_ = first + runs.length;
    runs.first = reinterpret_cast<const void*>(first + runs.stride);
    if (--runs.count == 0) --count_;
    return true;
  }

  MemoryRuns waiting_[4];
  Index count_ = 0, lines_ = 0, pace_ = 0;
  std::uintptr_t at_ = 0, run_end_ = 0;
};

struct NoPrefetcher {
  void operator()() const {}
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
