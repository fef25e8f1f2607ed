#pragma once

#include "codegen_cpu/kernels/int8/packing.h"

// A tile is kLanes rows of kLanes words, as AMX has it. A word holds neighbours along the depth. A
// row of a left tile belongs to one row of the result, and a lane of a right tile to one column.
//
// Both operands are packed in strips of two tiles' lines. A strip is a run of steps along the
// depth, and a step has both tiles of each term.
//
// A multiplier has `multiply<Format>(left, right, right_stride, depth, sums, fetch_some)`, for one
// strip of the left operand times those of the right one, which are `right_stride` apart. A thread
// can call that while an object of the class exists.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kTileWords = kLanes * kLanes;
inline constexpr Index kStripLines = 2 * kLanes;

/// Operands whose tiles hold `E`. A float32 may be split into a sum of several `Terms`.
template <class E, int Terms = 1>
struct TileFormat {
  using Element = E;
  static constexpr int kTerms = Terms;
  static constexpr Index kPerWord = sizeof(Word) / sizeof(E);
  static constexpr Index kStepDepth = kPerWord * kLanes;
  static constexpr Index kTermWords = 2 * kTileWords;
  static constexpr Index kStepWords = Terms * kTermWords;

  static constexpr Index steps(Index depth) { return (depth + kStepDepth - 1) / kStepDepth; }
};

/// Where the product of two strips goes: `rows` by `columns` words, rounded up to whole tiles.
struct TileSums {
  void* data;
  Index stride, rows, columns;
  bool add;
};

/// How often a multiplier calls `fetch_some` in a step.
template <class Format>
inline constexpr Index kProductsPerStep = Format::kTerms * (Format::kTerms + 1) / 2;

}  // namespace braze::codegen_cpu::BRAZE_ISA
