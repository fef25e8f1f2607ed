#pragma once

#include "codegen_cpu/templates/product_packing.h"
#include "codegen_cpu/templates/tile.h"

// Products with many rows. One operand is packed into panels that stay in the second-level cache.
// The other is streamed past them from where it lies, a few lines at a time, one scalar at a time.
// Packing the smaller operand means that large weights are never copied.

namespace braze::simd::BRAZE_ISA {

inline constexpr int kLines = 6;
/// Streamed lines that are finished together: a multiple of kLines and of 16.
inline constexpr Index kStrip = 48;
inline constexpr Index kMostPanels = 64;

/// Fetches the part of the right operand that is packed next, a few cache lines at a time.
struct Upcoming {
  const float* run = nullptr;
  Index run_length = 0;
  Index run_stride = 0;
  Index runs = 0;
  Index lines_at_a_time = 0;
  Index at = 0;

  BRAZE_INLINE void fetch_some() {
    if (runs == 0) return;
    for (Index k = 0; k < lines_at_a_time; ++k) prefetch(run + at + k * kLineFloats);
    at += lines_at_a_time * kLineFloats;
    if (at < run_length) return;
    at = 0;
    run += run_stride;
    --runs;
  }
};

/// Up to kLines lines of the streamed operand. Each is `segments` runs of `length` scalars.
struct Lines {
  Row rows[kLines];
  const Index* segment_offsets;
  Index segments;
  Index length;
  Index ahead;  ///< From a scalar to the same one of the next lines, which are fetched meanwhile.
  const float* zeros;
  Upcoming upcoming;
};

/// sums[line, lane] = or += the line times the panel.
template <int Count, int Vectors>
[[gnu::noinline]] void multiply_lines(Lines& lines, const float* panel, float* sums, Index stride,
                                      bool add) {
  Floats tile[Count][Vectors];
  BRAZE_UNROLL
  for (int k = 0; k < Count * Vectors; ++k) tile[k / Vectors][k % Vectors] = Floats{};
  const Index length = lines.length;
  const Index ahead = lines.ahead;
  for (Index segment = 0; segment < lines.segments; ++segment) {
    const float* from[Count];
    BRAZE_UNROLL
    for (int line = 0; line < Count; ++line) {
      const Row& row = lines.rows[line];
      from[line] =
          (row.taps >> segment) & 1 ? row.start + lines.segment_offsets[segment] : lines.zeros;
    }
    const auto step = [&](Index k) __attribute__((always_inline)) {
      Floats packed[Vectors];
      BRAZE_UNROLL
      for (int v = 0; v < Vectors; ++v) packed[v] = load(panel + v * kLanes);
      panel += Vectors * kLanes;
      BRAZE_UNROLL
      for (int line = 0; line < Count; ++line) {
        const Floats scalar = splat(from[line][k]);
        BRAZE_UNROLL
        for (int v = 0; v < Vectors; ++v)
          tile[line][v] = multiply_add(scalar, packed[v], tile[line][v]);
      }
    };
    Index k = 0;
    while (k + kLineFloats <= length) {
      BRAZE_UNROLL
      for (int line = 0; line < Count; ++line) prefetch(from[line] + ahead + k);
      lines.upcoming.fetch_some();
      _Pragma("GCC unroll 1") for (const Index end = k + kLineFloats; k < end; k += 2) {
        step(k);
        step(k + 1);
      }
    }
    for (; k < length; ++k) step(k);
  }
  BRAZE_UNROLL
  for (int k = 0; k < Count * Vectors; ++k) {
    float* to = sums + k / Vectors * stride + k % Vectors * kLanes;
    const Floats sum = tile[k / Vectors][k % Vectors];
    store(to, add ? load(to) + sum : sum);
  }
}

/// The parts of a thread's scratch memory, as offsets in floats.
struct BlockedScratch {
  BlockedScratch(const Product& product, const Blocking& blocking)
      : several_blocks(blocking.channels < product.channels),
        // An odd number of cache lines, so that a column of sums does not crowd one cache set.
        stride(blocking.packed | kLineFloats),
        zeros(blocking.channels * product.taps * blocking.packed),
        sums(zeros + round_up(blocking.channels, kLineFloats)),
        transposed(sums + (several_blocks ? round_up(blocking.streamed, kStrip) : kStrip) * stride),
        end(transposed + kStrip * blocking.packed) {}

  bool several_blocks;
  Index stride, zeros, sums, transposed, end;
};

class BlockedProduct {
 public:
  BlockedProduct(const Product& product, const Blocking& blocking, float* scratch)
      : product_(product),
        blocking_(blocking),
        packs_left_(blocking.method == ProductMethod::PackLeft),
        parts_(product, blocking),
        scratch_(scratch) {
    __builtin_memset(scratch + parts_.zeros, 0, blocking.channels * sizeof(float));
  }

  void run(const Region& region) {
    const Range rows{region.row_begin, region.row_end};
    const Range columns{region.column_begin, region.column_end};
    const Range packed = packs_left_ ? rows : columns;
    const Range streamed = packs_left_ ? columns : rows;
    for (Index s = streamed.begin; s < streamed.end; s += blocking_.streamed) {
      for (Index p = packed.begin; p < packed.end; p += blocking_.packed) {
        for (Index c = 0; c < product_.channels; c += blocking_.channels) {
          const Range lines{s, smaller(s + blocking_.streamed, streamed.end)};
          const bool is_last = c + blocking_.channels >= product_.channels;
          const Upcoming upcoming =
              is_last ? upcoming_at(part_at(p + blocking_.packed, packed), channels_at(0), lines)
                      : upcoming_at(part_at(p, packed), channels_at(c + blocking_.channels), lines);
          run_block(part_at(p, packed), lines, channels_at(c), upcoming);
        }
      }
    }
  }

 private:
  struct Range {
    Index begin, end;
  };

  [[nodiscard]] Range part_at(Index first, Range packed) const {
    return {first, smaller(first + blocking_.packed, packed.end)};
  }

  [[nodiscard]] Channels channels_at(Index first) const {
    return {first, smaller(blocking_.channels, product_.channels - first)};
  }

  [[nodiscard]] Upcoming upcoming_at(Range columns, Channels channels, Range streamed) const {
    const Index width = columns.end - columns.begin;
    if (packs_left_ || width <= 0) return {};
    const float* corner = product_.right + columns.begin * product_.right_column_stride +
                          channels.first * product_.right_channel_stride;
    const bool by_rows = product_.right_column_stride == 1;
    const Index length = by_rows ? width : channels.count * product_.taps;
    // Between two fetches a tile uses this many packed cache lines, and all tiles use the same.
    const Index multiplied = kTileVectors * kLanes;
    const Index tiles = round_up(streamed.end - streamed.begin, kLines) / kLines;
    const Index pace = smaller(multiplied / tiles + 2, 8);
    return {corner, length, by_rows ? product_.right_channel_stride : product_.right_column_stride,
            by_rows ? channels.count : width, pace};
  }

  /// Panels of nearly equal width, as a narrow one would leave the multipliers idle.
  Index pack(Range packed, Channels channels, Panel (&panels)[kMostPanels]) const {
    const Index vectors = round_up(packed.end - packed.begin, kLanes) / kLanes;
    const Index count = round_up(vectors, kTileVectors) / kTileVectors;
    float* data = scratch_;
    Index first = packed.begin;
    for (Index k = 0; k < count; ++k) {
      const Index own = (vectors + count - 1 - k) / count;
      panels[k] = {data, first, smaller(own * kLanes, packed.end - first), own};
      if (packs_left_) {
        pack_left(product_, channels, panels[k], scratch_ + parts_.zeros);
      } else {
        pack_right(product_, channels, panels[k]);
      }
      data += channels.count * product_.taps * own * kLanes;
      first += own * kLanes;
    }
    return count;
  }

  [[nodiscard]] Lines lines_for(Channels channels, Index (&offsets)[Windows::kMostTaps]) const {
    Lines lines{{}, offsets, product_.taps, channels.count, 0, scratch_ + parts_.zeros, {}};
    lines.ahead = kLines * (packs_left_ ? product_.right_column_stride : product_.left_row_stride);
    for (Index tap = 0; tap < product_.taps; ++tap) {
      offsets[tap] = packs_left_ ? tap * product_.right_tap_stride +
                                       channels.first * product_.right_channel_stride
                                 : tap_offset(product_, tap) + channels.first;
    }
    if (packs_left_ && product_.right_channel_stride != 1) {
      lines.length *= product_.taps;
      lines.segments = 1;
    }
    return lines;
  }

  void run_block(Range packed, Range streamed, Channels channels, const Upcoming& upcoming) const {
    Panel panels[kMostPanels];
    const Index panel_count = pack(packed, channels, panels);
    Index offsets[Windows::kMostTaps];
    Lines lines = lines_for(channels, offsets);
    lines.upcoming = upcoming;
    RowCursor cursor(product_, packs_left_ ? 0 : streamed.begin);
    const Index stride = parts_.stride;

    for (Index strip = streamed.begin; strip < streamed.end; strip += kStrip) {
      const Index strip_end = smaller(strip + kStrip, streamed.end);
      float* sums =
          scratch_ + parts_.sums + (parts_.several_blocks ? (strip - streamed.begin) * stride : 0);
      for (Index first = strip; first < strip_end; first += kLines) {
        const Index count = smaller(kLines, strip_end - first);
        for (Index k = 0; k < kLines; ++k) {
          const Row column{product_.right + (first + k) * product_.right_column_stride, ~0ULL};
          lines.rows[k] = k >= count ? lines.rows[0] : packs_left_ ? column : cursor.next();
        }
        for (const Panel* panel = panels; panel < panels + panel_count; ++panel) {
          float* to = sums + (first - strip) * stride + (panel->first - packed.begin);
          with_constant<kLines / 2>((count + 1) / 2, [&]<int Pairs>() {
            with_constant<kTileVectors>(panel->vectors, [&]<int Vectors>() {
              multiply_lines<2 * Pairs, Vectors>(lines, panel->data, to, stride,
                                                 channels.first > 0);
            });
          });
        }
      }
      if (channels.first + channels.count == product_.channels)
        finish(packed, {strip, strip_end}, sums);
    }
  }

  void finish(Range packed, Range strip, const float* sums) const {
    if (!packs_left_) {
      product_.finish(product_.context, {strip.begin, strip.end, packed.begin, packed.end}, sums,
                      parts_.stride);
      return;
    }
    float* transposed = scratch_ + parts_.transposed;
    const Index columns = strip.end - strip.begin;
    for (Index column = 0; column < columns; column += kLanes) {
      const float* lines[kLanes];
      for (int k = 0; k < kLanes; ++k)
        lines[k] = sums + smaller(column + k, columns - 1) * parts_.stride;
      transpose_into(lines, packed.end - packed.begin, transposed + column, kStrip);
    }
    product_.finish(product_.context, {packed.begin, packed.end, strip.begin, strip.end},
                    transposed, kStrip);
  }

  const Product& product_;
  const Blocking& blocking_;
  bool packs_left_;
  BlockedScratch parts_;
  float* scratch_;
};

}  // namespace braze::simd::BRAZE_ISA
