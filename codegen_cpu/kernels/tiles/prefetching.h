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
    if (runs.length == runs.stride) runs = {runs.first, 1, runs.count * runs.length, 0};
    const bool cuts_runs = runs.count < 2 * kParts || runs.length >= kParts * kPageBytes;
    at_ = reinterpret_cast<std::uintptr_t>(runs.first);
    stride_ = runs.stride;
    const Index rounds = cuts_runs ? runs.count : round_up(runs.count, kParts) / kParts;
    length_ = cuts_runs ? round_up(runs.length, kParts * kLineBytes) / kParts : runs.length;
    apart_ = cuts_runs ? length_ : rounds * stride_;
    if ((at_ | stride_) % kLineBytes != 0) length_ += kLineBytes - 1;
    run_end_ = at_ + length_;
    left_ = rounds * (round_up(length_, kLineBytes) / kLineBytes);
    pace_ = smaller(left_, kMostAtOnce * calls);
  }

  BZ_INLINE void operator()() {
    for (due_ += pace_; due_ >= calls_; due_ -= calls_) {
      BRAZE_UNROLL
      for (Index part = 0; part < kParts; ++part)
        prefetch(reinterpret_cast<const void*>(at_ + part * apart_));
      if (--left_ == 0) pace_ = due_ = 0;
      if ((at_ += kLineBytes) < run_end_) continue;
      run_end_ += stride_;
      at_ = run_end_ - length_;
    }
  }

 private:
  static constexpr Index kParts = 8;
  static constexpr Index kMostAtOnce = 8;
  static constexpr Index kLineBytes = 64;
  static constexpr Index kPageBytes = 4096;

  Index calls_ = 1, pace_ = 0, due_ = 0, left_ = 0;
  Index apart_ = 0, length_ = 0, stride_ = 0;
  std::uintptr_t at_ = 0, run_end_ = 0;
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
