#pragma once

#include "codegen_cpu/kernels/gemm/rows.h"

// A GEMM's innermost loop stops now and then to prefetch a few cache lines. A core has room for
// only so many misses, so asking for more at once would make it wait.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kStepsPerFetch = 8;

template <class T>
MemoryRuns runs_of(const T* first, Index count, Index length, Index stride) {
  return {first, count, length * Index{sizeof(T)}, stride * Index{sizeof(T)}};
}

/// Walks through memory in several parts at once, as the processor's own prefetcher then runs ahead
/// in as many pages.
template <Index Parts>
class PrefetchCursor {
 public:
  static constexpr Index kLineBytes = 64;

  PrefetchCursor() = default;
  /// `runs` is not empty.
  explicit PrefetchCursor(MemoryRuns runs) {
    constexpr Index kPageBytes = 4096;
    if (runs.length == runs.stride) runs = {runs.first, 1, runs.count * runs.length, 0};
    const bool cuts_runs = runs.count < 2 * Parts || runs.length >= Parts * kPageBytes;
    at_ = reinterpret_cast<std::uintptr_t>(runs.first);
    stride_ = runs.stride;
    runs_ = cuts_runs ? runs.count : round_up(runs.count, Parts) / Parts;
    length_ = cuts_runs ? round_up(runs.length, Parts * kLineBytes) / Parts : runs.length;
    apart_ = cuts_runs ? length_ : runs_ * stride_;
    if ((at_ | stride_) % kLineBytes != 0) length_ += kLineBytes - 1;
    run_end_ = at_ + length_;
  }

  /// In each part, at the start.
  [[nodiscard]] Index lines() const { return runs_ * (round_up(length_, kLineBytes) / kLineBytes); }

  /// Fetches a line of each part, and moves on by `step` bytes. Returns false at the end.
  BZ_INLINE bool fetch(Index step = kLineBytes) {
    BRAZE_UNROLL
    for (Index part = 0; part < Parts; ++part)
      prefetch(reinterpret_cast<const void*>(at_ + part * apart_));
    at_ += step;
    if (at_ < run_end_) [[likely]]
      return true;
    run_end_ += stride_;
    at_ = run_end_ - length_;
    return --runs_ != 0;
  }

 private:
  Index runs_ = 0, length_ = 0, stride_ = 0, apart_ = 0;
  std::uintptr_t at_ = 0, run_end_ = 0;
};

/// Fetches memory that is needed next, at an even pace.
class Prefetcher {
 public:
  Prefetcher() = default;
  /// It aims to be done within `stops` calls of fetch_some().
  Prefetcher(MemoryRuns runs, Index stops) {
    if (runs.count <= 0) return;
    constexpr Index kLineBytes = Cursor::kLineBytes;
    cursor_ = Cursor(runs);
    const Index needed = cursor_.lines() + 1;
    // Short of time, it leaves some lines to the prefetch of neighbouring lines.
    period_ = needed < stops ? stops / needed : 1;
    step_ = needed <= stops + 1 ? kLineBytes
                                : smaller(kLineBytes * needed / (stops + 1), 2 * kLineBytes);
    wait_ = 1;
  }

  BZ_INLINE void fetch_some() {
    if (--wait_ == 0) wait_ = cursor_.fetch(step_) ? period_ : 0;
  }

 private:
  using Cursor = PrefetchCursor<4>;

  Index wait_ = 0;  ///< Calls until the next fetch. From 0 it never gets there.
  Index period_ = 0, step_ = 0;
  Cursor cursor_;
};

/// Fetches what finishing a tile will touch. Saved tensors and fresh outputs are in no cache.
template <int Lines, int Vectors>
class EpiloguePrefetcher {
 public:
  /// The lines for which there are not enough `stops` are fetched at once.
  BZ_INLINE EpiloguePrefetcher(const EpilogueOperands& epilogue_operands, Index first_line,
                               Index stops)
      : epilogue_operands_(epilogue_operands),
        line_(first_line),
        end_(epilogue_operands.count > 0 ? first_line + Lines : 0) {
    while (line_ + stops < end_) fetch_line();
  }

  BZ_INLINE void fetch_line() {
    if (line_ >= end_) return;
    for (int k = 0; k < epilogue_operands_.count; ++k) {
      const auto& [first, stride, element] = epilogue_operands_.rows[k];
      BRAZE_UNROLL
      for (Index at = 0; at < Vectors * kLanes; at += kLineFloats)
        prefetch(first + line_ * stride + at * element);
    }
    ++line_;
  }

 private:
  const EpilogueOperands& epilogue_operands_;
  Index line_, end_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
