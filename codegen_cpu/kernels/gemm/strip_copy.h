#pragma once

// A strip of the left operand, copied so that each kInterleaved lines take turns in memory. Those
// groups lie `group` apart. Lines past the strip's end are zeros.

#include "codegen_cpu/kernels/gemm/blocks.h"

namespace braze::codegen_cpu::BRAZE_ISA {

inline void copy_rows(const Gemm& gemm, Range lines, Channels channels, Real* copy, Index group) {
  const Index stride = gemm.left_channel_stride;
  const Real* from = left_of(gemm) + lines.begin + channels.first * stride;
  const auto copy_lines = [&](Index count) __attribute__((always_inline)) {
    for (Index k = 0; k < channels.count; ++k, from += stride) {
      BRAZE_UNROLL
      for (Index at = 0; at < kStrip; at += kInterleaved) {
        Real* to = copy + at / kInterleaved * group + k * kInterleaved;
        if (at + kInterleaved <= count) {
          __builtin_memcpy(to, from + at, kInterleaved * sizeof(Real));
        } else {
          for (Index line = 0; line < kInterleaved; ++line)
            to[line] = at + line < count ? from[at + line] : 0;
        }
      }
    }
  };
  lines.size() == kStrip ? copy_lines(kStrip) : copy_lines(lines.size());
}

/// The same for Gemm::depth_windows.
inline void copy_taps(const Gemm& gemm, Range lines, Channels channels, Real* copy, Index group) {
  static constexpr Real kPadding[kInterleaved] = {};
  Index offsets[kStrip] = {};
  std::uint64_t taps[kStrip] = {};
  for (Index k = 0; k < lines.size(); ++k) {
    const Index tap = (lines.begin + k) / gemm.image_channels;
    offsets[k] = gemm.depth_windows->tap_offsets[tap] + (lines.begin + k) % gemm.image_channels;
    taps[k] = std::uint64_t{1} << tap;
  }
  RowCursor cursor(gemm, gemm.depth_windows, channels.first);
  const auto copy_runs = [&]<Index Run>() {
    for (Index k = 0; k < channels.count; ++k, copy += kInterleaved) {
      const Row window = cursor.next();
      BRAZE_UNROLL
      for (Index at = 0; at < kStrip; at += Run) {
        const Real* from = (window.taps & taps[at]) != 0 ? window.start + offsets[at] : kPadding;
        __builtin_memcpy(copy + at / kInterleaved * group + at % kInterleaved, from,
                         Run * sizeof(Real));
      }
    }
  };
  if (gemm.image_channels % kInterleaved == 0) return copy_runs.operator()<kInterleaved>();
  copy_runs.operator()<1>();
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
