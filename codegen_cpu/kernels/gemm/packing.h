#pragma once

#include "codegen_cpu/kernels/gemm/rows.h"
#include "codegen_cpu/kernels/transpose.h"

// A panel is a few vectors wide, and has a row for each tap and channel of a block. Lanes past the
// end of the operand hold zeros or repeat others, and their results are never used.

namespace braze::codegen_cpu::BRAZE_ISA {

struct Panel {
  Real* data;
  Index first;    ///< The column or row of the result in its first lane.
  Index count;    ///< Of lanes in use.
  Index vectors;  ///< In each of its rows.

  [[nodiscard]] Index width() const { return vectors * kLanes; }
};

/// Channels [first, first + count).
struct Channels {
  Index first;
  Index count;
};

/// Lane j of the vector at to + k * stride is lines[j][k].
template <class T>
[[gnu::noinline]] void transpose_into(const T* const (&lines)[kLanes], Index length, Real* to,
                                      Index stride) {
  transpose_lines(lines, length, [=](Index k, Floats vector) { store(to + k * stride, vector); });
}

/// Rows of the panel run over channels within taps.
template <class T>
void pack_right(const Gemm& gemm, const T* right, Channels channels, const Panel& panel) {
  const Index width = panel.width();
  const Index tap_rows = channels.count * width;
  const T* corner =
      right + channels.first * gemm.right_channel_stride + panel.first * gemm.right_column_stride;
  if (gemm.right_column_stride == 1 && gemm.taps == 1) {
    const Index stride = gemm.right_channel_stride;
    for (Index lane = 0; lane < width; lane += kLanes) {
      copy_column(corner + lane, stride, channels.count, panel.count - lane, panel.data + lane,
                  width);
    }
    return;
  }
  for (Index lane = 0; lane < width; lane += kLanes) {
    const T* lines[kLanes];
    const auto point_at = [&](Index offset) {
      for (int k = 0; k < kLanes; ++k) {
        lines[k] = corner + smaller(lane + k, panel.count - 1) * gemm.right_column_stride + offset;
      }
    };
    Real* to = panel.data + lane;
    if (gemm.right_channel_stride == 1) {
      for (Index tap = 0; tap < gemm.taps; ++tap) {
        point_at(tap * gemm.right_tap_stride);
        transpose_into(lines, channels.count, to + tap * tap_rows, width);
      }
      continue;
    }
    point_at(0);  // Taps are innermost in memory.
    transpose_lines(lines, channels.count * gemm.taps,
                    [=, taps = gemm.taps, tap = Index{0}](Index, Floats vector) mutable {
                      store(to + tap * tap_rows, vector);
                      if (++tap < taps) return;
                      tap = 0;
                      to += width;
                    });
  }
}

inline void pack_right(const Gemm& gemm, Channels channels, const Panel& panel) {
  with_right(gemm, [&](const auto* right) { pack_right(gemm, right, channels, panel); });
}

/// For Gemm::right_windows. It may write up to a vector past the panel's end.
inline void pack_windows(const Gemm& gemm, Channels pixels, const Panel& panel) {
  static constexpr Real kPadding[kLanes] = {};
  struct Piece {
    Index lane, count, offset;
    std::uint64_t tap;
  } pieces[4 * kLanes];
  Piece* end = pieces;
  for (Index lane = 0; lane < panel.count; lane += end++->count) {
    const Index tap = (panel.first + lane) / gemm.image_channels;
    const Index channel = (panel.first + lane) % gemm.image_channels;
    *end = {lane, smaller(gemm.image_channels - channel, kLanes),
            gemm.right_windows->tap_offsets[tap] + channel, std::uint64_t{1} << tap};
  }
  Gemm as_left = gemm;
  as_left.left = gemm.right;
  RowCursor cursor(as_left, gemm.right_windows, pixels.first);
  const Index width = panel.width();
  for (Real* to = panel.data; to < panel.data + pixels.count * width; to += width) {
    const Row window = cursor.next();
    store(to + width - kLanes, Floats{});
    for (const Piece* piece = pieces; piece < end; ++piece) {
      const Real* from = (window.taps & piece->tap) != 0 ? window.start + piece->offset : kPadding;
      store(to + piece->lane, load_first(from, piece->count));
    }
  }
}

/// Rows of the panel are in the order of the right operand's memory.
inline void pack_left(const Gemm& gemm, Channels channels, const Panel& panel, const Real* zeros) {
  const Index width = panel.width();
  if (const Index stride = gemm.left_channel_stride; stride != 1) {
    for (Index lane = 0; lane < width; lane += kLanes) {
      copy_column(left_of(gemm) + channels.first * stride + panel.first + lane, stride,
                  channels.count, panel.count - lane, panel.data + lane, width);
    }
    return;
  }
  const bool taps_innermost = gemm.right_channel_stride != 1;
  const Index tap_rows = taps_innermost ? width : channels.count * width;
  const Index channel_rows = taps_innermost ? gemm.taps * width : width;
  RowCursor cursor(gemm, panel.first);
  for (Index lane = 0; lane < width; lane += kLanes) {
    Row rows[kLanes];
    for (int k = 0; k < kLanes; ++k) rows[k] = lane + k < panel.count ? cursor.next() : Row{};
    for (Index tap = 0; tap < gemm.taps; ++tap) {
      const Index offset = tap_offset(gemm, tap) + channels.first;
      const Real* lines[kLanes];
      for (int k = 0; k < kLanes; ++k) {
        lines[k] = (rows[k].taps >> tap) & 1 ? rows[k].start + offset : zeros;
      }
      transpose_into(lines, channels.count, panel.data + lane + tap * tap_rows, channel_rows);
    }
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
