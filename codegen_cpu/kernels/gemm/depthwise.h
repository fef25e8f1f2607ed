#pragma once

#include "codegen_cpu/kernels/gemm/microkernel.h"

// A convolution in which each channel has a filter of its own. Lanes hold channels. Neighbouring
// pixels are done together, so that each input is loaded once for all the taps that meet it.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr int kMostPixels = 8;

/// Each vector of channels has its taps together.
inline void pack_depthwise(const Gemm& gemm, Index first, Index end, Real* to) {
  for (; first < end; first += kLanes, to += gemm.taps * kLanes) {
    pack_right(gemm, {0, 1}, {to, first, smaller(kLanes, end - first), 1});
  }
}

struct DepthwiseBlock {
  const Gemm& gemm;
  Index first_column, columns;
  const Real* weights;
  const Real* zeros;
  Index stride;  ///< Between the sums of two pixels.
};

/// `Pixels` pixels of one line of the result. A filter is taken as rows of `Width` adjacent taps,
/// which move by `Step` from one pixel to the next.
template <int Width, int Step, int Pixels>
[[gnu::noinline]] void filter_pixels(const DepthwiseBlock& block, const Row* pixels, Real* sums) {
  constexpr int kInputs = (Pixels - 1) * Step + Width;
  struct FilterRow {
    Index weights;
    const Real* inputs[kInputs];
  } rows[Windows::kMostTaps / Width];
  const Gemm& gemm = block.gemm;
  std::uint64_t inside = 0;
  for (int pixel = 0; pixel < Pixels; ++pixel) inside |= pixels[pixel].taps;
  FilterRow* end = rows;
  for (Index tap = 0; tap < gemm.taps; tap += Width) {
    if (((inside >> tap) & ((1U << Width) - 1)) == 0) continue;
    end->weights = tap * kLanes;
    BRAZE_UNROLL
    for (int k = 0; k < kInputs; ++k) {
      const Index pixel = smaller(k / Step, Pixels - 1);
      const Index own = tap + k - pixel * Step;
      const Real* input = pixels[pixel].start + gemm.windows->tap_offsets[own] + block.first_column;
      end->inputs[k] = (pixels[pixel].taps >> own) & 1 ? input : block.zeros;
    }
    ++end;
  }

  const Index stride = block.stride;
  const Index taps = gemm.taps;
  const auto filter = [&](Index column, Index lanes) __attribute__((always_inline)) {
    Floats tile[Pixels];
    BRAZE_UNROLL
    for (Floats& sum : tile) sum = Floats{};
    for (const FilterRow* row = rows; row < end; ++row) {
      Floats weights[Width];
      BRAZE_UNROLL
      for (int k = 0; k < Width; ++k) {
        weights[k] = load(block.weights + column * taps + row->weights + k * kLanes);
      }
      BRAZE_UNROLL
      for (int k = 0; k < kInputs; ++k) {
        const Floats input = load_first(row->inputs[k] + column, lanes);
        BRAZE_UNROLL
        for (int pixel = 0; pixel < Pixels; ++pixel) {
          const int tap = k - pixel * Step;
          if (tap >= 0 && tap < Width) accumulate(tile[pixel], input, weights[tap]);
        }
      }
    }
    BRAZE_UNROLL
    for (int pixel = 0; pixel < Pixels; ++pixel) store(sums + pixel * stride + column, tile[pixel]);
  };
  Index column = 0;
  for (; column + kLanes <= block.columns; column += kLanes) filter(column, kLanes);
  if (column < block.columns) filter(column, block.columns - column);
}

/// `count` pixels of one line of the result.
template <int Width, int Step>
void filter_line(const DepthwiseBlock& block, RowCursor& cursor, Index count, Real* sums) {
  while (count > 0) {
    // Tiles of 7 as well as 8 cover most lines without a narrow one.
    const Index even = count % kMostPixels == 0 ? kMostPixels : kMostPixels - 1;
    const Index taken = count >= even ? even : count >= 4 ? 4 : 1;
    Row pixels[kMostPixels];
    for (Index k = 0; k < taken; ++k) pixels[k] = cursor.next();
    if (taken == kMostPixels) {
      filter_pixels<Width, Step, kMostPixels>(block, pixels, sums);
    } else if (taken == kMostPixels - 1) {
      filter_pixels<Width, Step, kMostPixels - 1>(block, pixels, sums);
    } else if (taken == 4) {
      filter_pixels<Width, Step, 4>(block, pixels, sums);
    } else {
      filter_pixels<Width, Step, 1>(block, pixels, sums);
    }
    count -= taken;
    sums += taken * block.stride;
  }
}

inline auto* line_filter_for(const Gemm& gemm) {
  const Windows& windows = *gemm.windows;
  const Index width = windows.last_axis_taps;
  const Index tap_step = width > 1 ? windows.tap_offsets[1] - windows.tap_offsets[0] : 0;
  if (windows.steps[Windows::kAxes - 1] == tap_step) {
    if (width == 3) return filter_line<3, 1>;
    if (width == 5) return filter_line<5, 1>;
    if (width == 7) return filter_line<7, 1>;
  } else if (windows.steps[Windows::kAxes - 1] == 2 * tap_step) {
    if (width == 3) return filter_line<3, 2>;
    if (width == 5) return filter_line<5, 2>;
  }
  return filter_line<1, 1>;
}

constexpr Index depthwise_scratch_floats(const Gemm& gemm, const Blocking& blocking) {
  return (gemm.taps + 1 + blocking.streamed) * blocking.packed;
}

inline void depthwise(const Gemm& gemm, const Blocking& blocking, const Region& region,
                      Real* scratch) {
  Real* zeros = scratch + gemm.taps * blocking.packed;
  Real* sums = zeros + blocking.packed;
  __builtin_memset(zeros, 0, blocking.packed * sizeof(Real));
  const auto filter = line_filter_for(gemm);
  const Index line = gemm.windows->sizes[Windows::kAxes - 1];
  for (Index column = region.column_begin; column < region.column_end; column += blocking.packed) {
    const Index count = smaller(blocking.packed, region.column_end - column);
    if (gemm.packed == nullptr) pack_depthwise(gemm, column, column + count, scratch);
    const Real* weights = gemm.packed != nullptr ? packed_of(gemm) + column * gemm.taps : scratch;
    const DepthwiseBlock block{gemm, column, count, weights, zeros, round_up(count, kLanes)};
    RowCursor cursor(gemm, region.row_begin);
    Index left_in_line = line - region.row_begin % line;
    for (Index row = region.row_begin; row < region.row_end;) {
      const Index pixels = smaller(smaller(blocking.streamed, left_in_line), region.row_end - row);
      filter(block, cursor, pixels, sums);
      gemm.finish(gemm.context, {row, row + pixels, column, column + count}, sums, block.stride);
      row += pixels;
      left_in_line = pixels == left_in_line ? line : left_in_line - pixels;
    }
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
