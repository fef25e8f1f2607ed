#pragma once

#include "codegen_cpu/kernels/tiles/format.h"

namespace braze::codegen_cpu::BRAZE_ISA {

#if defined(__AVX512F__)
/// The eight tile registers, which a thread can use while this exists.
struct Amx {
  Amx() {
    // Palette 1, then from byte 16 each register's bytes in a row, and from byte 48 its rows.
    alignas(64) static constexpr std::uint64_t kShapes[8] = {
        1, 0, 0x0040'0040'0040'0040, 0x0040'0040'0040'0040, 0, 0, 0x1010'1010'1010'1010, 0};
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  ~Amx() { asm volatile("tilerelease"); }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;

  template <int Tile>
  BZ_INLINE static void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  /// A tile that `Streams` is not worth keeping in the first-level cache.
  template <int Tile, bool Streams>
  BZ_INLINE static void read(const void* from, Index stride) {
    if constexpr (Streams) {
      asm volatile("tileloaddt1 (%1,%2,4), %%tmm%c0"
                   :
                   : "i"(Tile), "r"(from), "r"(stride)
                   : "memory");
    } else {
      asm volatile("tileloadd (%1,%2,4), %%tmm%c0"
                   :
                   : "i"(Tile), "r"(from), "r"(stride)
                   : "memory");
    }
  }
  template <int Tile>
  BZ_INLINE static void write(void* to, Index stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,4)" : : "i"(Tile), "r"(to), "r"(stride) : "memory");
  }
  template <class Element, int Sums, int Left, int Right>
  BZ_INLINE static void accumulate() {
    if constexpr (__is_same(Element, bz::bf16)) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    } else if constexpr (__is_same(Element, bz::f16)) {
      asm volatile("tdpfp16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    }
  }
};
#endif

/// Up to two by two tiles of sums, which take the first four registers.
template <class Registers, class Format, int Down, int Across, bool Streams>
class TileSquare {
 public:
  template <class Fetch>
  BZ_INLINE static void multiply(const Word* left, const Word* right, Index steps,
                                 const TileSums& sums, Fetch& fetch_some) {
    const Index stride = sums.stride;
    const auto place = [data = static_cast<Word*>(sums.data), stride](int tile) {
      return data + tile / 2 * kLanes * stride + tile % 2 * kLanes;
    };
    if (sums.add) {
      each_sum([&]<int Tile>() { Registers::template read<Tile, false>(place(Tile), stride); });
    } else {
      each_sum([]<int Tile>() { Registers::template clear<Tile>(); });
    }
    constexpr Index kNext = Format::kTermWords;
    for (; steps > 0; --steps, left += Format::kStepWords, right += Format::kStepWords) {
      // Products of terms that are too small to count are left out. In this order, each needs only
      // one new operand.
      if constexpr (Format::kTerms == 1) {
        add<true, true>(left, right, fetch_some);
      } else if constexpr (Format::kTerms == 2) {
        add<true, true>(left + kNext, right, fetch_some);
        add<true, false>(left, nullptr, fetch_some);
        add<false, true>(nullptr, right + kNext, fetch_some);
      } else {
        add<true, true>(left, right + 2 * kNext, fetch_some);
        add<false, true>(nullptr, right + kNext, fetch_some);
        add<true, false>(left + kNext, nullptr, fetch_some);
        add<false, true>(nullptr, right, fetch_some);
        add<true, false>(left + 2 * kNext, nullptr, fetch_some);
        add<true, false>(left, nullptr, fetch_some);
      }
    }
    each_sum([&]<int Tile>() { Registers::template write<Tile>(place(Tile), stride); });
  }

 private:
  using Element = typename Format::Element;
  static constexpr int kLeft = 4;
  static constexpr int kRight = 6;

  template <class Action>
  BZ_INLINE static void each_sum(const Action& action) {
    action.template operator()<0>();
    if constexpr (Across == 2) action.template operator()<1>();
    if constexpr (Down == 2) action.template operator()<2>();
    if constexpr (Down == 2 && Across == 2) action.template operator()<3>();
  }

  template <bool NewLeft, bool NewRight, class Fetch>
  BZ_INLINE static void add(const Word* left, const Word* right, Fetch& fetch_some) {
    each_sum([&]<int Tile>() __attribute__((always_inline)) {
      constexpr int kRow = Tile / 2;
      constexpr int kColumn = Tile % 2;
      if constexpr (NewLeft && kColumn == 0)
        Registers::template read<kLeft + kRow, Streams>(left + kRow * kTileWords, kLanes);
      if constexpr (NewRight && kRow == 0)
        Registers::template read<kRight + kColumn, Streams>(right + kColumn * kTileWords, kLanes);
      Registers::template accumulate<Element, Tile, kLeft + kRow, kRight + kColumn>();
    });
    fetch_some();
  }
};

/// `Registers` is Amx, or a model of it.
template <class Registers>
struct AmxMultiplier : Registers {
  /// A tile takes 16, and its loads hold it up a little.
  static constexpr double kTileCycles = 22;

  template <class Format, class Fetch>
  [[gnu::noinline]] static void multiply(const Word* left, const Word* right, Index right_stride,
                                         Index depth, TileSums sums, Fetch& fetch_some) {
    // Longer strips would only push each other out of the first-level cache.
    constexpr Index kCachedWords = 4096;
    const Index steps = Format::steps(depth);

    for (; sums.columns > 0; sums.columns -= kStripLines, right += right_stride) {
      with_constant<2>(sums.rows > kLanes ? 2 : 1, [&]<int Down>() __attribute__((always_inline)) {
        with_constant<2>(
            sums.columns > kLanes ? 2 : 1, [&]<int Across>() __attribute__((always_inline)) {
              if (steps * Format::kStepWords > kCachedWords) {
                TileSquare<Registers, Format, Down, Across, Format::kTerms == 1>::multiply(
                    left, right, steps, sums, fetch_some);
              } else {
                TileSquare<Registers, Format, Down, Across, false>::multiply(left, right, steps,
                                                                             sums, fetch_some);
              }
            });
      });
      sums.data = static_cast<Word*>(sums.data) + kStripLines;
    }
  }
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
