#pragma once

// The weight's gradient where each channel has a filter of its own. Rows are channels, which the
// lanes hold, and columns are taps.

#include "codegen_cpu/kernels/gemm/rows.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// Adds the products of `count` pixels, for `lanes` channels and `Taps` taps from `first_tap` on.
template <int Taps>
BZ_INLINE void add_tap_sums(const Gemm& gemm, const Real* gradient, const Row* windows, Index count,
                            Index channel, Index lanes, Index first_tap, Real* totals,
                            Index stride) {
  constexpr unsigned kAllTaps = (1U << Taps) - 1;
  const Index* offsets = gemm.right_windows->tap_offsets + first_tap;
  Floats sums[Taps] = {};
  for (Index k = 0; k < count; ++k) {
    const Floats factor = load_first(gradient + k * gemm.image_channels + channel, lanes);
    const auto add = [&](unsigned inside) __attribute__((always_inline)) {
      BRAZE_UNROLL
      for (int tap = 0; tap < Taps; ++tap) {
        if ((inside >> tap) & 1)
          accumulate(sums[tap], factor,
                     load_first(windows[k].start + channel + offsets[tap], lanes));
      }
    };
    const unsigned inside = (windows[k].taps >> first_tap) & kAllTaps;
    inside == kAllTaps ? add(kAllTaps) : add(inside);
  }
  BRAZE_UNROLL
  for (int tap = 0; tap < Taps; ++tap)
    store(totals + tap * stride, load(totals + tap * stride) + sums[tap]);
}

constexpr Index depthwise_gradient_scratch_floats(const Gemm& gemm, const Blocking& blocking) {
  return 2 * gemm.columns * blocking.packed;
}

inline void depthwise_gradient(const Gemm& gemm, const Blocking& blocking, const Region& region,
                               Real* totals) {
  constexpr Index kPixels = 64;
  constexpr int kMostTaps = 9;
  const Index stride = blocking.packed, taps = region.column_end - region.column_begin;
  Real* by_channel = totals + taps * stride;
  Gemm image = gemm;
  image.left = gemm.right;
  for (Index first = region.row_begin; first < region.row_end; first += stride) {
    const Index end = smaller(first + stride, region.row_end);
    __builtin_memset(totals, 0, taps * stride * sizeof(Real));
    RowCursor cursor(image, gemm.right_windows, 0);
    for (Index pixel = 0; pixel < gemm.channels; pixel += kPixels) {
      const Index count = smaller(kPixels, gemm.channels - pixel);
      Row windows[kPixels];
      for (Index k = 0; k < count; ++k) windows[k] = cursor.next();
      for (Index channel = first; channel < end; channel += kLanes) {
        for (Index tap = 0; tap < taps; tap += kMostTaps) {
          with_constant<kMostTaps>(taps - tap, [&]<int Taps>() {
            const auto add = [&](Index lanes) __attribute__((always_inline)) {
              add_tap_sums<Taps>(gemm, left_of(gemm) + pixel * gemm.image_channels, windows, count,
                                 channel, lanes, region.column_begin + tap,
                                 totals + tap * stride + channel - first, stride);
            };
            end - channel >= kLanes ? add(kLanes) : add(end - channel);
          });
        }
      }
    }
    for (Index k = 0; k < (end - first) * taps; ++k)
      by_channel[k] = totals[k % taps * stride + k / taps];
    gemm.finish(gemm.context, {first, end, region.column_begin, region.column_end}, by_channel,
                taps);
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
