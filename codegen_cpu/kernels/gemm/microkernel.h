#pragma once

#include "codegen_cpu/kernels/gemm/packing.h"
#include "codegen_cpu/kernels/gemm/prefetching.h"

// The innermost loops of a GEMM: a strip of lines, read one scalar at a time from where they
// lie, times a packed panel.

namespace braze::codegen_cpu::BRAZE_ISA {

/// Wide tiles have few lines, which matters when lines are a multiple of 4 KiB apart.
inline constexpr int kPanelVectors = bz::kAvx512 ? 4 : bz::kAvx2 ? 3 : 8 / sizeof(Real);
inline constexpr Index kPanelLanes = kPanelVectors * kLanes;
/// A multiple of kLanes and of every tile's lines.
inline constexpr Index kStrip = bz::kAvx512 ? 48 : 24;
inline constexpr int kInterleaved = 4;
inline constexpr Index kUnrolledSteps = 2 * kStepsPerFetch;

/// As many as keep the sums and operands in registers.
constexpr int tile_lines(int vectors) {
  return static_cast<int>(smaller(kPanelVectors * (bz::kAvx512 ? 6 : 4) / vectors, 8));
}

/// How often `lines` lines of `depth` scalars, times `lanes` lanes of panels, stop to fetch.
constexpr Index fetch_stops(Index lines, Index lanes, Index depth) {
  return lines * lanes * depth / (tile_lines(kPanelVectors) * kPanelLanes * kStepsPerFetch);
}

/// The panel that starts at `first`, of those that end at `end`.
BZ_INLINE Panel panel_at(Index first, Index end, Real* data) {
  const Index count = smaller(kPanelLanes, end - first);
  return {data, first, count, round_up(count, kLanes) / kLanes};
}

/// A line is `count` runs of `length` scalars.
struct Segments {
  Index count;
  Index length;
  Index offsets[Windows::kMostTaps];
};

struct Strip {
  Row lines[kStrip];
  Index count = 0;
  Segments whole;              ///< For lines without padding.
  Segments by_tap;             ///< For the others, whose padding is read from `zeros`.
  std::uint64_t all_taps = 0;  ///< 0 if no line has padding.
  const Real* zeros = nullptr;
  bool is_interleaved = false;  ///< Each kInterleaved lines take turns in memory.
  Prefetcher next_weights;
  Prefetcher next_lines;  ///< Gets every second stop.
};

/// Where the results of a strip go, a row for each line.
struct Sums {
  Real* data;
  Index stride;
  bool add;
  EpilogueOperands epilogue_operands = {};  ///< From the first of these results on.
};

/// The sums of a few lines times a panel, in registers. The scalars of a line are `Step` apart.
/// With `Pairs`, each float holds two bfloat16.
template <int Lines, int Vectors, int Step, bool Pairs>
class Tile {
 public:
  BZ_INLINE Tile() {
    BRAZE_UNROLL
    for (int k = 0; k < Lines * Vectors; ++k) sums_[k / Vectors][k % Vectors] = Floats{};
  }

  /// Takes in `length` scalars of each line, and moves `panel` past as many rows.
  template <class Fetch>
  BZ_INLINE void add_run(const Real* const (&lines)[Lines], Index length, const Real*& panel,
                         const Fetch& fetch_some) {
    Index k = 0;
    for (const Index whole = (length & -kUnrolledSteps) * Step; k < whole;
         k += kUnrolledSteps * Step) {
      hide(k);
      BRAZE_UNROLL
      for (int next = 0; next < kUnrolledSteps; ++next) {
        fetch_some(next);
        step(lines, k + next * Step, panel);
      }
    }
    for (; k < length * Step; k += Step) step(lines, k, panel);
  }

  BZ_INLINE void write(Real* to, Index stride, bool add) {
    const auto place = [&](int k) { return to + k / Vectors * stride + k % Vectors * kLanes; };
    if (add) {
      BRAZE_UNROLL
      for (int k = 0; k < Lines * Vectors; ++k) sums_[k / Vectors][k % Vectors] += load(place(k));
    }
    BRAZE_UNROLL
    for (int k = 0; k < Lines * Vectors; ++k) store(place(k), sums_[k / Vectors][k % Vectors]);
  }

 private:
  BZ_INLINE void step(const Real* const (&lines)[Lines], Index k, const Real*& panel) {
    Floats packed[Vectors];
    BRAZE_UNROLL
    for (int v = 0; v < Vectors; ++v) packed[v] = load(panel + v * kLanes);
    panel += Vectors * kLanes;
    BRAZE_UNROLL
    for (int line = 0; line < Lines; ++line) {
      const Floats scalar = splat(lines[line][k]);
      BRAZE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (Pairs) {
          accumulate_pairs(sums_[line][v], scalar, packed[v]);
        } else {
          accumulate(sums_[line][v], scalar, packed[v]);
        }
      }
    }
  }

  Floats sums_[Lines][Vectors];
};

/// `tiles` tiles of `Lines` lines, from line `first` on. `Plain` lines are one run with no padding.
template <int Lines, int Vectors, bool Pairs, bool Plain, int Step = 1>
[[gnu::noinline]] void multiply_tiles(Strip& strip, Index first, Index tiles, const Real* panel,
                                      const Sums& sums) {
  Real* to = sums.data + first * sums.stride;
  for (const Row* lines = strip.lines + first; tiles > 0; --tiles, lines += Lines) {
    std::uint64_t padding = 0;
    BRAZE_UNROLL
    for (int line = 0; line < Lines; ++line) padding |= ~lines[line].taps;
    padding &= Plain ? 0 : strip.all_taps;
    const Segments& segments = padding == 0 ? strip.whole : strip.by_tap;
    EpiloguePrefetcher<Lines, Vectors> epilogue_operands(
        sums.epilogue_operands, lines - strip.lines,
        segments.count * (segments.length / kUnrolledSteps));
    Tile<Lines, Vectors, Step, Pairs> tile;
    const Real* rows = panel;
    Index segment = 0;
    do {
      const Real* from[Lines];
      BRAZE_UNROLL
      for (int line = 0; line < Lines; ++line)
        from[line] = lines[line].start + segments.offsets[segment];
      if ((padding >> segment) & 1) [[unlikely]] {
        BRAZE_UNROLL
        for (int line = 0; line < Lines; ++line) {
          if (((lines[line].taps >> segment) & 1) == 0) from[line] = strip.zeros;
        }
      }
      tile.add_run(from, segments.length, rows, [&](int step) __attribute__((always_inline)) {
        if (step % kStepsPerFetch == 0) strip.next_weights.fetch_some();
        if (step == kStepsPerFetch / 2) strip.next_lines.fetch_some();
        if (step == kStepsPerFetch * 3 / 2) epilogue_operands.fetch_line();
      });
    } while (!Plain && ++segment < segments.count);
    tile.write(to, sums.stride, sums.add);
    to += Lines * sums.stride;
  }
}

template <bool Pairs>
void multiply_strip(Strip& strip, const Real* panel, Index vectors, const Sums& sums) {
  with_constant<kPanelVectors>(vectors, [&]<int Vectors>() {
    constexpr int kLines = tile_lines(Vectors);
    const Index tiles = strip.count / kLines;
    if (!Pairs && strip.is_interleaved) {
      // The copy has whole tiles.
      return multiply_tiles<kLines, Vectors, false, true, kInterleaved>(
          strip, 0, round_up(strip.count, kLines) / kLines, panel, sums);
    }
    if (strip.all_taps == 0 && strip.whole.count == 1) {
      multiply_tiles<kLines, Vectors, Pairs, true>(strip, 0, tiles, panel, sums);
    } else {
      multiply_tiles<kLines, Vectors, Pairs, false>(strip, 0, tiles, panel, sums);
    }
    if (tiles * kLines == strip.count) return;
    with_constant<kLines - 1>(strip.count % kLines, [&]<int Lines>() {
      multiply_tiles<Lines, Vectors, Pairs, false>(strip, tiles * kLines, 1, panel, sums);
    });
  });
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
