#pragma once

#include "codegen_cpu/templates/product_packing.h"

// A convolution in which each channel has a filter of its own. Lanes hold channels.

namespace braze::simd::BRAZE_ISA {

inline constexpr int kPixelsTogether = 4;

/// `Pixels` pixels with the same taps, and `Vectors` vectors of channels from `column` on, of which
/// the last has `lanes`. A tap's weights and a pixel's sums are both `stride` floats long.
template <int Pixels, int Vectors>
BRAZE_INLINE void filter_pixels(const Windows& windows, const Row* pixels, Index column,
                                Index lanes, const float* weights, float* sums, Index stride) {
  Floats tile[Pixels][Vectors] = {};
  for (std::uint64_t taps = pixels[0].taps; taps != 0; taps &= taps - 1) {
    const int tap = __builtin_ctzll(taps);
    const Index offset = windows.tap_offsets[tap] + column;
    BRAZE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats weight = load(weights + tap * stride + v * kLanes);
      BRAZE_UNROLL
      for (int pixel = 0; pixel < Pixels; ++pixel) {
        const Floats values = load_first(pixels[pixel].start + offset + v * kLanes, lanes);
        tile[pixel][v] = multiply_add(values, weight, tile[pixel][v]);
      }
    }
  }
  BRAZE_UNROLL
  for (int k = 0; k < Pixels * Vectors; ++k) {
    store(sums + k / Vectors * stride + k % Vectors * kLanes, tile[k / Vectors][k % Vectors]);
  }
}

template <int Pixels>
void filter_channels(const Windows& windows, const Row* pixels, const Panel& weights, float* sums) {
  constexpr int kVectors = Pixels == 1 ? 4 : 2;
  const Index stride = weights.width();
  Index at = 0;
  for (; at + kVectors * kLanes <= weights.count; at += kVectors * kLanes) {
    filter_pixels<Pixels, kVectors>(windows, pixels, weights.first + at, kLanes, weights.data + at,
                                    sums + at, stride);
  }
  for (; at < weights.count; at += kLanes) {
    filter_pixels<Pixels, 1>(windows, pixels, weights.first + at, weights.count - at,
                             weights.data + at, sums + at, stride);
  }
}

inline void depthwise(const Product& product, const Blocking& blocking, const Region& region,
                      float* scratch) {
  float* sums = scratch + product.taps * blocking.packed;
  for (Index column = region.column_begin; column < region.column_end; column += blocking.packed) {
    const Index count = smaller(blocking.packed, region.column_end - column);
    const Panel weights{scratch, column, count, round_up(count, kLanes) / kLanes};
    pack_right(product, {0, 1}, weights);
    RowCursor cursor(product, region.row_begin);
    for (Index strip = region.row_begin; strip < region.row_end; strip += blocking.streamed) {
      const Index strip_end = smaller(strip + blocking.streamed, region.row_end);
      for (Index first = strip; first < strip_end; first += kPixelsTogether) {
        const Index pixel_count = smaller(kPixelsTogether, strip_end - first);
        Row pixels[kPixelsTogether];
        bool alike = pixel_count == kPixelsTogether;
        for (Index k = 0; k < pixel_count; ++k) {
          pixels[k] = cursor.next();
          alike &= pixels[k].taps == pixels[0].taps;
        }
        float* to = sums + (first - strip) * weights.width();
        if (alike) {
          filter_channels<kPixelsTogether>(*product.windows, pixels, weights, to);
          continue;
        }
        for (Index k = 0; k < pixel_count; ++k) {
          filter_channels<1>(*product.windows, pixels + k, weights, to + k * weights.width());
        }
      }
      product.finish(product.context, {strip, strip_end, column, column + count}, sums,
                     weights.width());
    }
  }
}

}  // namespace braze::simd::BRAZE_ISA
