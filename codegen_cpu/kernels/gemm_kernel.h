#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/ir/weight_format.h"
#include "support/memory_runs.h"

// Plain data only: this header is shared with files that are compiled for other processors.

namespace braze::codegen_cpu {

struct GemmKernel;

/// Rows [row_begin, row_end) and columns [column_begin, column_end) of a result.
struct Region {
  std::int64_t row_begin, row_end, column_begin, column_end;
};

/// Where each pixel of a convolution's result looks in the image. Every convolution has three
/// spatial axes here, the last varying fastest.
struct Windows {
  static constexpr int kAxes = 3;
  static constexpr int kMostTaps = 64;

  std::int64_t sizes[kAxes];  ///< Of the result.
  std::int64_t steps[kAxes];  ///< In the image, from one window to the next.
  std::int64_t image_stride;
  std::int64_t last_axis_taps;
  /// For each position along an axis, a bit for each tap that is inside the image along that axis.
  const std::uint64_t* inside[kAxes];
  std::int64_t tap_offsets[kMostTaps];
};

/// Tensors of the result's size that the epilogue reads or writes, for the kernel to prefetch.
struct EpilogueOperands {
  static constexpr int kMost = 2;

  int count;
  struct Rows {
    const char* first;
    std::int64_t stride, element;  ///< In bytes.
  } rows[kMost];
};

/// result[row, column] = the sum over taps and channels of left[row, tap, channel] *
/// right[tap, channel, column]. A matmul has one tap; a convolution's rows are pixels.
/// Channels are contiguous in `left`, or else the rows of a matmul are. Strides are in
/// elements.
///
/// The integer kernels take uint8 and int8, and give int32.
struct Gemm {
  const void* left;
  std::int64_t left_row_stride;  ///< With windows, the usual distance between them.
  std::int64_t left_channel_stride;
  const Windows* windows;  ///< Null if rows are evenly spaced and have one tap.
  const Windows* tiles;    ///< For Winograd: the windows of its tiles.
  /// For a weight's gradient: `right` is an image, and the depth runs over these windows of it. A
  /// column is then one tap of one of its channels, which vary fastest.
  const Windows* right_windows;
  std::int64_t image_channels;
  const void* right;
  graph::WeightFormat right_format;
  std::int64_t right_tap_stride, right_channel_stride, right_column_stride;
  const void* packed;  ///< What GemmKernel::pack made of `right`, or null.
  std::int64_t taps, channels, columns;
  /// Each "float" of both operands is two neighbouring channels in bfloat16, and counts as one
  /// channel. Only for PackRight and PackLeft, with AVX512-BF16.
  bool has_pairs;
  const GemmKernel* plain;          ///< For sums of split float32 that are not finite.
  std::uint8_t left_fill;           ///< What pads integers.
  const std::int32_t* right_zeros;  ///< To subtract from each column of integers, or null.

  /// Takes each finished part of the result, which starts at a multiple of a vector's lanes.
  void (*finish)(const void* context, const Region& region, const void* values,
                 std::int64_t stride);
  const void* context;
  EpilogueOperands epilogue_operands;
  MemoryRuns upcoming;  ///< To fetch while the region ends.
  /// Unless it is null, whole vectors of the result may be written here instead.
  void* out;
  std::int64_t out_stride;
};

enum class GemmMethod : std::uint8_t {
  PackRight,    ///< Lanes hold columns, from a packed copy of `right`.
  PackLeft,     ///< Lanes hold rows, from a packed copy of `left`. `right` is read where it lies.
  DotProducts,  ///< For few rows, and columns of `right` that are contiguous.
  ScaledRows,   ///< For few rows, and rows of `right` that are contiguous.
  Depthwise,    ///< Each column has one channel of its own.
  Winograd2,    ///< For 3x3 filters. A region's rows are tiles of 2x2 pixels.
  Winograd4,    ///< The same with 4x4 pixels.
  Integer,      ///< The only method of the integer kernels without AMX.
  DepthwiseGradient,  ///< With `right_windows`. Each row has one channel of its own.
  Tiles,              ///< The only method of the kernels for AMX and AVX512-BF16.
};

/// How a thread cuts up its region. The *packed* axis is the one that lanes hold.
struct Blocking {
  GemmMethod method;
  std::int64_t channels;  ///< Summed at a time, with all their taps. Tiles count each tap's.
  std::int64_t packed;    ///< Whole panels.
  std::int64_t streamed;  ///< Positions along the other axis that one packing serves.
  /// For tiles: the columns whose sums outlive a block of the depth. If there is only one such
  /// block, those whose packed weights outlive a block of rows.
  std::int64_t kept = 0;
};

struct GemmKernel {
  static constexpr std::int64_t kMostStreamingRows = 4;

  std::int64_t lanes;
  std::int64_t panel;  ///< Lanes in a register tile. Regions start at multiples of it.
  std::int64_t strip;  ///< Positions along the other axis that are finished together.

  std::size_t (*scratch_bytes)(const Gemm& gemm, const Blocking& blocking);
  void (*run)(const Gemm& gemm, const Blocking& blocking, const Region& region, std::byte* scratch);
  /// Packs the panel of `right` that starts at `column`. A panel that starts at column c lies c
  /// times the depth into `packed`, and the last is padded to whole vectors.
  void (*pack)(const Gemm& gemm, const Blocking& blocking, std::int64_t column, void* packed);
  /// The part of `right` or `packed` that `run` starts with. Only for methods with
  /// register tiles of floats, and for Tiles.
  MemoryRuns (*first_weights)(const Gemm& gemm, const Blocking& blocking, const Region& region);

  /// For tiles: a row of one takes this much of the depth, and an element becomes this many terms.
  std::int64_t step_depth = 0, terms = 0;
  double tile_cycles = 0;  ///< To multiply two tiles.
};

}  // namespace braze::codegen_cpu
