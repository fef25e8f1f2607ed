#pragma once

#include "codegen_cpu/kernels/gemm/blocked.h"
#include "codegen_cpu/kernels/gemm/winograd_transforms.h"

// A 3x3 convolution as one matmul for each point of a transformed tile.

namespace braze::codegen_cpu::BRAZE_ISA {

/// `Side` is that of a tile of the result.
template <int Side>
class WinogradGemm {
 public:
  /// The parts of a thread's scratch memory, as offsets in floats. The inputs come first.
  struct Parts {
    Parts(const Gemm& gemm, const Blocking& blocking)
        : tile_stride(round_up(gemm.channels, kLineFloats)),
          point_stride(blocking.streamed * tile_stride | kLineFloats),
          zeros(kPoints * point_stride),
          sums(zeros + tile_stride),
          pixels(sums + kPoints * kSumStride),
          direct(pixels + kStrip * Side * Side * kPanelLanes),
          end(direct + BlockedScratch(gemm, kDirect).end) {}

    Index tile_stride, point_stride, zeros, sums, pixels, direct, end;
  };

  /// A panel has a row for each point and channel.
  static void pack(const Gemm& gemm, Index column, Real* packed) {
    constexpr Index kChannels = 16;
    const Panel panel = panel_at(column, gemm.columns, packed + column * kPoints * gemm.channels);
    const Index width = panel.width();
    const Index point_stride = gemm.channels * width;
    alignas(Floats) Real taps[9 * kChannels * kPanelLanes];
    for (Index first = 0; first < gemm.channels; first += kChannels) {
      const Index count = smaller(kChannels, gemm.channels - first);
      pack_right(gemm, {first, count}, {taps, panel.first, panel.count, panel.vectors});
      for (Index at = 0; at < count * width; at += kLanes) {
        Real* to = panel.data + first * width + at;
        transform_square<3, kSpan, Winograd<Side>::filter>(
            [&](int y, int x) { return load(taps + (y * 3 + x) * count * width + at); },
            [&](int y, int x, Floats value) { store(to + (y * kSpan + x) * point_stride, value); });
      }
    }
  }

  /// The first point of the region's first panel.
  static MemoryRuns first_weights(const Gemm& gemm, const Region& region) {
    const Panel panel = panel_at(region.column_begin, region.column_end, nullptr);
    const Index size = gemm.channels * panel.width();
    return runs_of(packed_of(gemm) + panel.first * kPoints * gemm.channels, 1, size, size);
  }

  WinogradGemm(const Gemm& gemm, const Blocking& blocking, Real* scratch)
      : gemm_(gemm), blocking_(blocking), parts_(gemm, blocking), scratch_(scratch) {
    __builtin_memset(scratch + parts_.zeros, 0, parts_.tile_stride * sizeof(Real));
    for (Index k = 0; k < blocking.streamed; ++k) {
      strip_.lines[k] = {scratch + k * parts_.tile_stride, ~0ULL};
    }
    strip_.whole.count = 1;
    strip_.whole.length = gemm.channels;
  }

  void run(const Region& region) {
    RowCursor cursor(gemm_, gemm_.tiles, region.row_begin);
    for (Index first = region.row_begin; first < region.row_end; first += blocking_.streamed) {
      strip_.count = smaller(blocking_.streamed, region.row_end - first);
      for (Index k = 0; k < strip_.count; ++k) transform_input(cursor.next(), k);
      for (Index column = region.column_begin; column < region.column_end; column += kPanelLanes) {
        const Panel panel = panel_at(column, region.column_end, nullptr);
        const bool is_last_panel = column + kPanelLanes >= region.column_end;
        Region rest = region;
        if (!is_last_panel) rest.column_begin = column + kPanelLanes;
        const bool ends = is_last_panel && first + strip_.count == region.row_end;
        multiply(panel, ends ? gemm_.upcoming : first_weights(gemm_, rest));
        finish(first, panel);
      }
    }
  }

 private:
  static constexpr int kSpan = Side + 2;
  static constexpr int kPoints = kSpan * kSpan;
  static constexpr Index kSumStride = kStrip * kPanelLanes | kLineFloats;
  static constexpr Blocking kDirect{GemmMethod::PackRight, 64, kPanelLanes, kStrip};

  void transform_input(const Row& tile, Index position) const {
    const Real* from[kPoints];
    for (int k = 0; k < kPoints; ++k) {
      from[k] =
          (tile.taps >> k) & 1 ? tile.start + gemm_.tiles->tap_offsets[k] : scratch_ + parts_.zeros;
    }
    Real* to = scratch_ + position * parts_.tile_stride;
    const Index stride = parts_.point_stride;
    const auto transform = [&](Index at, Index lanes) __attribute__((always_inline)) {
      transform_square<kSpan, kSpan, Winograd<Side>::input>(
          [&](int y, int x) { return load_first(from[y * kSpan + x] + at, lanes); },
          [&](int y, int x, Floats value) { store(to + (y * kSpan + x) * stride + at, value); });
    };
    const Index channels = gemm_.channels;
    Index at = 0;
    for (; at + kLanes <= channels; at += kLanes) transform(at, kLanes);
    if (at < channels) transform(at, channels - at);
  }

  void multiply(const Panel& panel, const MemoryRuns& following) {
    const Index size = gemm_.channels * panel.width();
    const Real* weights = packed_of(gemm_) + panel.first * kPoints * gemm_.channels;
    const Index stops = fetch_stops(strip_.count, panel.count, gemm_.channels);
    for (int point = 0; point < kPoints; ++point, weights += size) {
      strip_.next_weights = {
          point + 1 < kPoints ? runs_of(weights + size, 1, size, size) : following, stops};
      strip_.whole.offsets[0] = point * parts_.point_stride;
      multiply_strip<false>(strip_, weights, panel.vectors,
                            {scratch_ + parts_.sums + point * kSumStride, kPanelLanes, false});
    }
  }

  /// Puts the pixels of tile `tile` of the strip at `to`, and returns whether all are finite.
  bool transform_result(Index tile, const Panel& panel, Real* to) const {
    const Real* sums = scratch_ + parts_.sums + tile * kPanelLanes;
    Floats total{};
    for (Index lane = 0; lane < panel.count; lane += kLanes) {
      transform_square<kSpan, Side, Winograd<Side>::result>(
          [&](int y, int x) { return load(sums + (y * kSpan + x) * kSumStride + lane); },
          [&](int y, int x, Floats value) {
            store(to + (y * kStrip * Side + x) * kPanelLanes + lane, value);
            total += value;
          });
    }
    return sum_of(total * 0.0F) == 0;
  }

  /// Hands over the strip that starts at tile `first`, one line of pixels at a time.
  void finish(Index first, const Panel& panel) const {
    const Index* tiles = gemm_.tiles->sizes + 1;
    const Index* pixels = gemm_.windows->sizes + 1;
    Real* results = scratch_ + parts_.pixels;
    for (Index done = 0; done < strip_.count;) {
      const Index line = (first + done) / tiles[1];
      const Index left = (first + done) % tiles[1] * Side;
      const Index count = smaller(strip_.count - done, tiles[1] - left / Side);
      bool finite[kStrip];
      bool all_finite = true;
      for (Index k = 0; k < count; ++k) {
        all_finite &= finite[k] =
            transform_result(done + k, panel, results + k * Side * kPanelLanes);
      }
      const Index top = line % tiles[0] * Side;
      for (Index y = 0; y < smaller(Side, pixels[0] - top); ++y) {
        const Index start = (line / tiles[0] * pixels[0] + top + y) * pixels[1];
        const Index together = all_finite ? count : 1;
        for (Index k = 0; k < count; k += together) {
          const Region region{start + left + k * Side,
                              start + smaller(left + (k + together) * Side, pixels[1]), panel.first,
                              panel.first + panel.count};
          if (finite[k]) {
            gemm_.finish(gemm_.context, region, results + (y * kStrip + k) * Side * kPanelLanes,
                         kPanelLanes);
          } else {
            convolve_directly(region);
          }
        }
      }
      done += count;
    }
  }

  /// The transforms turn an infinity into NaN, and spread a NaN over its tile.
  [[gnu::noinline]] void convolve_directly(const Region& region) const {
    Gemm direct = gemm_;
    direct.packed = nullptr;
    BlockedGemm(direct, kDirect, scratch_ + parts_.direct).run(region);
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  Parts parts_;
  Real* scratch_;
  Strip strip_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
