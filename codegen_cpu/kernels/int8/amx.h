#pragma once

#include "codegen_cpu/kernels/int8/packing.h"

// Integer GEMMs in tile registers, which hold kLanes rows of kLanes words each. They read the
// same lines and panels as the vector kernels do.

namespace braze::codegen_cpu::BRAZE_ISA {

#if defined(__AVX512F__)
/// The eight registers of AMX, which a thread can use while this exists.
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
  template <int Tile>
  BZ_INLINE static void read(const Word* from, Index stride) {
    asm volatile("tileloadd (%1,%2,4), %%tmm%c0" : : "i"(Tile), "r"(from), "r"(stride) : "memory");
  }
  template <int Tile>
  BZ_INLINE static void write(Word* to, Index stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,4)" : : "i"(Tile), "r"(to), "r"(stride) : "memory");
  }
  template <int Sums, int Left, int Right>
  BZ_INLINE static void accumulate() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  }
};
#endif

/// Takes the place of a dot. It needs a depth of at least kLanes words, and room for whole tiles of
/// lines and sums: the surplus rows hold anything, and nothing uses their sums.
template <class Registers>
class TileDot {
 public:
  static constexpr int kPlanes = 1;

  /// The last tile of a panel ends with its depth, so it may repeat words of the tile before. This
  /// makes those meet zeros.
  BZ_INLINE static void arrange(Word* line, Index words) {
    const Index rest = words % kLanes;
    if (rest == 0) return;
    Word* last = line + words - rest;
    __builtin_memmove(last + kLanes - rest, last, rest * sizeof(Word));
    __builtin_memset(last, 0, (kLanes - rest) * sizeof(Word));
  }

  /// Fetches `next` meanwhile, which is as large as a panel, unless it is null.
  [[gnu::noinline]] static void multiply(const Word* left, Index left_stride, Index rows,
                                         const Word* panel, Index words, Word* sums,
                                         Index sums_stride, const char* next) {
    const Index passes = (rows + 2 * kLanes - 1) / (2 * kLanes);
    TileDot self(left_stride, words, sums_stride, next,
                 next == nullptr ? 0 : 2 * kLanes * sizeof(Ints) / passes);
    for (Index row = 0; row < rows; row += 2 * kLanes) {
      for (Index column = 0; column < kIntegerPanel; column += 2 * kLanes) {
        with_constant<2>(rows - row > kLanes ? 2 : 1, [&]<int Down>() {
          self.template multiply_square<Down>(left + row * left_stride, panel + column,
                                              sums + row * sums_stride + column);
        });
      }
    }
  }

 private:
  // The sums take the first four registers.
  static constexpr int kLeft = 4;
  static constexpr int kRight = 6;

  TileDot(Index left_stride, Index words, Index sums_stride, const char* next, Index pace)
      : left_stride_(left_stride),
        words_(words),
        sums_stride_(sums_stride),
        next_(next),
        pace_(pace) {}

  /// Two tiles across, and one or two down.
  template <int Down>
  BZ_INLINE void multiply_square(const Word* left, const Word* right, Word* sums) {
    Registers::template clear<0>();
    Registers::template clear<1>();
    if constexpr (Down == 2) {
      Registers::template clear<2>();
      Registers::template clear<3>();
    }
    for (Index k = 0; k < words_; k += kLanes, next_ += pace_) {
      const Word* columns = right + smaller(k, words_ - kLanes) * kIntegerPanel;
      Registers::template read<kLeft>(left + k, left_stride_);
      Registers::template read<kRight>(columns, kIntegerPanel);
      Registers::template accumulate<0, kLeft, kRight>();
      Registers::template read<kRight + 1>(columns + kLanes, kIntegerPanel);
      Registers::template accumulate<1, kLeft, kRight + 1>();
      if constexpr (Down == 2) {
        Registers::template read<kLeft + 1>(left + kLanes * left_stride_ + k, left_stride_);
        Registers::template accumulate<2, kLeft + 1, kRight>();
        Registers::template accumulate<3, kLeft + 1, kRight + 1>();
      }
      for (Index at = 0; at < pace_; at += kLineFloats * sizeof(float)) prefetch(next_ + at);
    }
    Registers::template write<0>(sums, sums_stride_);
    Registers::template write<1>(sums + kLanes, sums_stride_);
    if constexpr (Down == 2) {
      Registers::template write<2>(sums + kLanes * sums_stride_, sums_stride_);
      Registers::template write<3>(sums + kLanes * sums_stride_ + kLanes, sums_stride_);
    }
  }

  Index left_stride_, words_, sums_stride_;
  const char* next_;
  Index pace_;  ///< Bytes to fetch at each step.
};

template <class Dot>
concept UsesTiles = requires { &Dot::arrange; };

}  // namespace braze::codegen_cpu::BRAZE_ISA
