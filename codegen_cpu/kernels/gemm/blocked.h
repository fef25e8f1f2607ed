#pragma once

#include "codegen_cpu/kernels/gemm/blocks.h"

// GEMMs with many rows. One operand is packed into panels that stay in the second-level cache,
// and the other is streamed past them from where it lies.

namespace braze::codegen_cpu::BRAZE_ISA {

/// This much of the streamed operand is still in the cache for the next block of panels.
inline constexpr Index kCachedFloats = 1 << 17;

/// Of a copy of kInterleaved lines. The copies start in different cache sets.
constexpr Index group_floats(Index depth) {
  return round_up(depth * kInterleaved, kLineFloats) | kLineFloats;
}

/// The parts of a thread's scratch memory, as offsets in floats. The panels come first.
struct BlockedScratch {
  BlockedScratch(const Gemm& gemm, const Blocking& blocking)
      : several_blocks(blocking.channels < gemm.channels),
        // An odd number of cache lines, so that a column of sums does not crowd one cache set.
        stride(round_up(blocking.packed, kLineFloats) | kLineFloats),
        zeros(round_up(blocking.channels * gemm.taps * blocking.packed, kLineFloats)),
        sums(zeros + round_up(blocking.channels, kLineFloats)),
        transposed(sums + (several_blocks ? round_up(blocking.streamed, kStrip) : kStrip) * stride),
        strip(transposed + kStrip * blocking.packed),
        end(strip + (gemm.left_channel_stride != 1
                         ? kStrip / kInterleaved * group_floats(blocking.channels)
                         : 0)) {}

  bool several_blocks;
  Index stride, zeros, sums, transposed, strip, end;
};

class BlockedGemm {
 public:
  BlockedGemm(const Gemm& gemm, const Blocking& blocking, Real* scratch)
      : gemm_(gemm),
        blocking_(blocking),
        packs_left_(blocking.method == GemmMethod::PackLeft),
        parts_(gemm, blocking),
        scratch_(scratch) {
    strip_.zeros = scratch + parts_.zeros;
    strip_.is_interleaved = !packs_left_ && gemm.left_channel_stride != 1;
    if (gemm.windows == nullptr && !packs_left_) return;
    __builtin_memset(scratch + parts_.zeros, 0, blocking.channels * sizeof(Real));
    if (!packs_left_) strip_.all_taps = ~0ULL >> (64 - gemm.taps);
  }

  void run(const Region& region) {
    const BlockOrder order(gemm_, blocking_, region);
    for (Block block = order.first(); order.has(block); block = order.after(block))
      run_block(order, block);
  }

 private:
  [[nodiscard]] Panel panel_in(Range packed, Index first, Channels channels) const {
    return panel_at(first, packed.end,
                    scratch_ + (first - packed.begin) * channels.count * gemm_.taps);
  }

  /// Row by row across the panels, which is the order of memory.
  template <class T>
  void copy_whole_panels(const T* right, Range columns, Channels channels) const {
    const Index stride = gemm_.right_channel_stride;
    const T* row = right + channels.first * stride + columns.begin;
    for (Index channel = 0; channel < channels.count; ++channel, row += stride) {
      Real* to = scratch_ + channel * kPanelLanes;
      for (Index at = 0; at + kPanelLanes <= columns.size(); at += kPanelLanes) {
        BRAZE_UNROLL
        for (Index lane = 0; lane < kPanelLanes; lane += kLanes)
          store(to + lane, load(row + at + lane));
        to += channels.count * kPanelLanes;
      }
    }
  }

  void pack(Range packed, Channels channels) const {
    if (!packs_left_ && gemm_.right_column_stride == 1 && gemm_.taps == 1) {
      with_right(gemm_, [&](const auto* right) { copy_whole_panels(right, packed, channels); });
      const Index done = packed.size() / kPanelLanes * kPanelLanes;
      if (done < packed.size())
        pack_right(gemm_, channels, panel_in(packed, packed.begin + done, channels));
      return;
    }
    for (Index at = packed.begin; at < packed.end; at += kPanelLanes) {
      if (packs_left_) {
        pack_left(gemm_, channels, panel_in(packed, at, channels), strip_.zeros);
      } else if (gemm_.right_windows != nullptr) {
        pack_windows(gemm_, channels, panel_in(packed, at, channels));
      } else {
        pack_right(gemm_, channels, panel_in(packed, at, channels));
      }
    }
  }

  void describe_lines(Channels channels) {
    Segments& by_tap = strip_.by_tap;
    by_tap.count = gemm_.taps;
    by_tap.length = channels.count;
    for (Index tap = 0; tap < gemm_.taps; ++tap) {
      by_tap.offsets[tap] =
          packs_left_ ? tap * gemm_.right_tap_stride + channels.first * gemm_.right_channel_stride
                      : tap_offset(gemm_, tap) + channels.first;
    }
    // Taps that follow each other in memory are one run.
    Index joined = 1;
    if (packs_left_ && gemm_.right_channel_stride != 1) {
      joined = gemm_.taps;
    } else if (gemm_.taps > 1 && by_tap.offsets[1] - by_tap.offsets[0] == channels.count) {
      joined = gemm_.windows->last_axis_taps;
    }
    Segments& whole = strip_.whole;
    whole.count = gemm_.taps / joined;
    whole.length = channels.count * joined;
    for (Index k = 0; k < whole.count; ++k) whole.offsets[k] = by_tap.offsets[k * joined];
  }

  /// The rows of a transposed left operand. Where they lie, each scalar would be in a cache line
  /// of its own, and all in the same few cache sets.
  void copy_strip(Range lines, Channels channels) {
    const Index stride = gemm_.left_channel_stride;
    const Real* from = left_of(gemm_) + lines.begin + channels.first * stride;
    Real* copy = scratch_ + parts_.strip;
    const Index group = group_floats(channels.count);
    const auto copy_rows = [&](Index count) __attribute__((always_inline)) {
      for (Index k = 0; k < channels.count; ++k, from += stride) {
        BRAZE_UNROLL
        for (Index at = 0; at < kStrip; at += kInterleaved) {
          Real* to = copy + at / kInterleaved * group + k * kInterleaved;
          if (at + kInterleaved <= count) {
            __builtin_memcpy(to, from + at, kInterleaved * sizeof(Real));
          } else if (at < count + tile_lines(1)) {
            for (Index line = 0; line < kInterleaved; ++line)
              to[line] = at + line < count ? from[at + line] : 0;
          }
        }
      }
    };
    lines.size() == kStrip ? copy_rows(kStrip) : copy_rows(lines.size());
    for (Index k = 0; k < kStrip; ++k)
      strip_.lines[k] = {copy + k / kInterleaved * group + k % kInterleaved, ~0ULL};
    strip_.whole.offsets[0] = 0;
  }

  void point_at(Range lines, Channels channels, RowCursor& cursor) {
    strip_.count = lines.size();
    if (strip_.is_interleaved) return copy_strip(lines, channels);
    if (!packs_left_ && gemm_.windows != nullptr) {
      for (Index k = 0; k < lines.size(); ++k) strip_.lines[k] = cursor.next();
      return;
    }
    const Index stride = packs_left_ ? gemm_.right_column_stride : gemm_.left_row_stride;
    const Real* first =
        static_cast<const Real*>(packs_left_ ? gemm_.right : gemm_.left) + lines.begin * stride;
    for (Index k = 0; k < lines.size(); ++k) strip_.lines[k] = {first + k * stride, ~0ULL};
  }

  void run_block(const BlockOrder& order, const Block& block) {
    const auto& [packed, streamed, channels] = block;
    if (gemm_.packed == nullptr) pack(packed, channels);
    describe_lines(channels);
    if (!packs_left_)
      strip_.next_weights = {order.first_weights(order.after(block)), stops_in(block, streamed)};
    RowCursor cursor(gemm_, packs_left_ ? 0 : streamed.begin);
    for (Index first = streamed.begin; first < streamed.end; first += kStrip) {
      const Range lines = BlockOrder::strip_at(block, first);
      point_at(lines, channels, cursor);
      if (packs_left_) {
        strip_.next_weights = {lines_after(order, block, lines), stops_in(block, lines)};
      } else {
        strip_.next_lines = {lines_after(order, block, lines), stops_in(block, lines) / 2};
      }
      // A copied strip is padded to whole tiles, whose rows the result may not have.
      if (gemm_.out != nullptr && !packs_left_ &&
          (!strip_.is_interleaved || lines.size() == kStrip)) {
        Real* out = static_cast<Real*>(gemm_.out) + first * gemm_.out_stride + packed.begin;
        run_strip(packed, channels, first, channels.first == 0, out, gemm_.out_stride);
        continue;
      }
      Real* sums = scratch_ + parts_.sums +
                   (parts_.several_blocks ? (first - streamed.begin) * parts_.stride : 0);
      const bool finishes = channels.first + channels.count == gemm_.channels;
      run_strip(packed, channels, first, finishes && !packs_left_, sums, parts_.stride);
      if (finishes) finish(packed, lines, sums);
    }
  }

  [[nodiscard]] Index stops_in(const Block& block, Range lines) const {
    return fetch_stops(lines.size(), block.packed.size(), block.channels.count * gemm_.taps);
  }

  /// The strip that follows `lines`, in this block or the next.
  [[nodiscard]] MemoryRuns lines_after(const BlockOrder& order, Block block, Range lines) const {
    if (lines.end == block.streamed.end) {
      block = order.after(block);
      if (!order.has(block)) return packs_left_ ? gemm_.upcoming : MemoryRuns{};
      lines.end = block.streamed.begin;
    }
    const Range next = BlockOrder::strip_at(block, lines.end);
    const auto [channel, channels] = block.channels;
    if (packs_left_) return weights_in(gemm_, next, block.channels);
    if (gemm_.windows != nullptr) return {};
    const Index across = gemm_.left_channel_stride;
    if (strip_.is_interleaved)
      return runs_of(left_of(gemm_) + next.begin + channel * across, channels, next.size(), across);
    const bool is_read_again = block.packed.begin != order.first().packed.begin;
    if (is_read_again && block.streamed.size() * gemm_.channels <= kCachedFloats) return {};
    const Index down = gemm_.left_row_stride;
    return runs_of(left_of(gemm_) + next.begin * down + channel, next.size(), channels, down);
  }

  void run_strip(Range packed, Channels channels, Index row, bool prefetches_epilogue, Real* sums,
                 Index stride) {
    auto multiply = multiply_strip<false>;
    if constexpr (kLanes == 16) multiply = gemm_.has_pairs ? multiply_strip<true> : multiply;
    for (Index at = packed.begin; at < packed.end; at += kPanelLanes) {
      const Panel panel = panel_in(packed, at, channels);
      multiply(strip_, gemm_.packed != nullptr ? packed_at(gemm_, panel, channels) : panel.data,
               panel.vectors,
               {sums + at - packed.begin, stride, channels.first > 0,
                prefetches_epilogue ? epilogue_operands_at(row, at) : EpilogueOperands{}});
    }
  }

  [[nodiscard]] EpilogueOperands epilogue_operands_at(Index row, Index column) const {
    EpilogueOperands own = gemm_.epilogue_operands;
    for (int k = 0; k < own.count; ++k)
      own.rows[k].first += row * own.rows[k].stride + column * own.rows[k].element;
    return own;
  }

  void finish(Range packed, Range strip, const Real* sums) const {
    if (!packs_left_) {
      gemm_.finish(gemm_.context, {strip.begin, strip.end, packed.begin, packed.end}, sums,
                   parts_.stride);
      return;
    }
    Real* transposed = scratch_ + parts_.transposed;
    for (Index column = 0; column < strip.size(); column += kLanes) {
      const Real* lines[kLanes];
      for (int k = 0; k < kLanes; ++k)
        lines[k] = sums + smaller(column + k, strip.size() - 1) * parts_.stride;
      transpose_into(lines, packed.size(), transposed + column, kStrip);
    }
    gemm_.finish(gemm_.context, {packed.begin, packed.end, strip.begin, strip.end}, transposed,
                 kStrip);
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  bool packs_left_;
  BlockedScratch parts_;
  Real* scratch_;
  Strip strip_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
