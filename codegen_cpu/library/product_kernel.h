#pragma once

#include <cstddef>
#include <cstdint>

// Plain data only: this header is shared with files that are compiled for other processors.

namespace braze {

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
  /// For each position along an axis, a bit for each tap that is inside the image along that axis.
  const std::uint64_t* inside[kAxes];
  std::int64_t tap_offsets[kMostTaps];
};

/// result[row, column] = the sum over taps and channels of left[row, tap, channel] *
/// right[tap, channel, column]. A matrix product has one tap; a convolution's rows are pixels.
/// Channels are contiguous in `left`. Strides are in elements.
struct Product {
  const float* left;
  std::int64_t left_row_stride;  ///< With windows, the usual distance between them.
  const Windows* windows;        ///< Null if rows are evenly spaced and have one tap.
  const float* right;
  std::int64_t right_tap_stride, right_channel_stride, right_column_stride;
  std::int64_t taps, channels;

  /// Takes each finished part of the result, which starts at a multiple of 16 columns.
  void (*finish)(const void* context, const Region& region, const float* values,
                 std::int64_t stride);
  const void* context;
};

enum class ProductMethod : std::uint8_t {
  PackRight,    ///< Lanes hold columns, from a packed copy of `right`.
  PackLeft,     ///< Lanes hold rows, from a packed copy of `left`. `right` is read where it lies.
  DotProducts,  ///< For few rows, and columns of `right` that are contiguous.
  ScaledRows,   ///< For few rows, and rows of `right` that are contiguous.
  Depthwise,    ///< Each column has one channel of its own.
};

/// How a thread cuts up its region. The *packed* axis is the one that lanes hold.
struct Blocking {
  ProductMethod method;
  std::int64_t channels;  ///< Summed at a time, with all their taps.
  std::int64_t packed;    ///< A multiple of 16.
  std::int64_t streamed;  ///< Positions along the other axis that one packing serves.
};

struct ProductKernel {
  static constexpr std::int64_t kMostStreamingRows = 4;

  std::size_t (*scratch_bytes)(const Product& product, const Blocking& blocking);
  void (*run)(const Product& product, const Blocking& blocking, const Region& region,
              std::byte* scratch);
};

extern const ProductKernel kProductSse42;
extern const ProductKernel kProductAvx2;
extern const ProductKernel kProductAvx512;

}  // namespace braze
