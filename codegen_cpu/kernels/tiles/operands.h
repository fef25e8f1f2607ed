#pragma once

#include "codegen_cpu/kernels/tiles/packing.h"
#include "codegen_cpu/kernels/tiles/prefetching.h"

// Blocks of a GEMM's operands as strips. The depth runs over channels within taps.

namespace braze::codegen_cpu::BRAZE_ISA {

/// `lines` lines of an operand, at the positions `depth` along the depth.
struct OperandBlock {
  Range lines, depth;
};

template <class Source>
MemoryRuns memory_of(const Lines<Source>& lines) {
  return lines.depth_stride == 1
             ? runs_of(lines.first, lines.count, lines.depth, lines.stride)
             : runs_of(lines.first, lines.depth, lines.count, lines.depth_stride);
}

template <class Source>
Lines<Source> lines_of(const void* data, Index stride, Index depth_stride,
                       const OperandBlock& block) {
  return {static_cast<const Source*>(data) + block.lines.begin * stride +
              block.depth.begin * depth_stride,
          block.lines.size(), stride, block.depth.size(), depth_stride};
}

template <class Format, class Source>
class LeftOperand {
 public:
  /// `fill` has room for all channels of a pixel.
  LeftOperand(const Gemm& gemm, void* fill) : gemm_(gemm), fill_(static_cast<const Source*>(fill)) {
    if (gemm.windows == nullptr) return;
    __builtin_memset(fill, gemm.left_fill, gemm.channels * sizeof(Source));
    const Windows& windows = *gemm.windows;
    if (windows.last_axis_taps > 1 &&
        windows.tap_offsets[1] - windows.tap_offsets[0] == gemm.channels)
      joined_ = windows.last_axis_taps;
  }

  /// Nothing for windows, as most of their pixels have just been read.
  [[nodiscard]] MemoryRuns memory(const OperandBlock& block) const {
    return gemm_.windows != nullptr ? MemoryRuns{} : memory_of(lines(block));
  }

  void pack(const OperandBlock& block, Word* strips, Index strip_stride) const {
    if (gemm_.windows != nullptr) return pack_windows(block, strips, strip_stride);
    NoPrefetcher none;
    Packer::template pack<false>(lines(block), strips, strip_stride, none);
  }

 private:
  using Packer = TilePacker<Format, Source>;

  [[nodiscard]] Lines<Source> lines(const OperandBlock& block) const {
    return lines_of<Source>(gemm_.left, gemm_.left_row_stride, gemm_.left_channel_stride, block);
  }

  [[gnu::noinline]] void pack_windows(const OperandBlock block, Word* strips,
                                      Index strip_stride) const {
    const Index channels = gemm_.channels;
    const Index joined = joined_;
    const Index first_tap = block.depth.begin / channels;
    const Index first_run = joined - first_tap % joined;
    const Index* offsets = gemm_.windows->tap_offsets;
    CursorOf<Source> cursor(gemm_, block.lines.begin);
    for (Index k = 0; k < block.lines.size(); ++k) {
      const RowOf<Source> row = cursor.next();
      typename Packer::RowWriter writer(strips, strip_stride, k);
      Index at = block.depth.begin;
      for (Index tap = first_tap, run = first_run; at < block.depth.end;) {
        const std::uint64_t padding = ~row.taps >> tap;
        const Index taps = (padding << (64 - run)) == 0 ? run : 1;
        const Index end = smaller((tap + taps) * channels, block.depth.end);
        writer.append((padding & 1) != 0 ? fill_ : row.start + offsets[tap] + at - tap * channels,
                      end - at);
        at = end;
        tap += taps;
        run = run == taps ? joined : run - taps;
      }
      writer.finish();
    }
  }

  const Gemm& gemm_;
  const Source* fill_;
  Index joined_ = 1;  ///< Taps that follow each other in memory.
};

template <class Format>
class RightOperand {
 public:
  explicit RightOperand(const Gemm& gemm) : gemm_(gemm) {}

  /// In what GemmKernel::pack made, strips have the whole depth.
  [[nodiscard]] Index packed_stride() const {
    return Format::steps(gemm_.taps * gemm_.channels) * Format::kStepWords;
  }
  [[nodiscard]] Index packed_offset(const OperandBlock& block) const {
    return block.lines.begin / kStripLines * packed_stride() +
           Format::steps(block.depth.begin) * Format::kStepWords;
  }
  [[nodiscard]] const Word* packed(const OperandBlock& block) const {
    return static_cast<const Word*>(gemm_.packed) + packed_offset(block);
  }

  [[nodiscard]] MemoryRuns memory(const OperandBlock& block) const {
    if (gemm_.packed != nullptr) {
      return runs_of(packed(block), round_up(block.lines.size(), kStripLines) / kStripLines,
                     Format::steps(block.depth.size()) * Format::kStepWords, packed_stride());
    }
    return with_source([&]<class Source>() {
      return has_taps_innermost() || gemm_.right_windows != nullptr
                 ? MemoryRuns{}
                 : memory_of(lines<Source>(block));
    });
  }

  void pack(const OperandBlock& block, Word* strips, Index strip_stride,
            TilePrefetcher& fetch_some) const {
    with_source([&]<class Source>() {
      if constexpr (sizeof(Source) == 2) {
        if (gemm_.right_windows != nullptr)
          return pack_windows<Source>(block, strips, strip_stride, fetch_some);
      }
      if (has_taps_innermost()) return pack_filters<Source>(block, strips, strip_stride);
      TilePacker<Format, Source>::template pack<true>(lines<Source>(block), strips, strip_stride,
                                                      fetch_some);
    });
  }

 private:
  using Element = typename Format::Element;

  template <class Action>
  BZ_INLINE decltype(auto) with_source(const Action& action) const {
    if constexpr (Format::kTerms > 1) {
      return action.template operator()<float>();
    } else {
      if constexpr (__is_same(Element, bz::bf16)) {
        if (gemm_.right_format != graph::WeightFormat::BF16)
          return action.template operator()<float>();
      }
      return action.template operator()<Element>();
    }
  }

  [[nodiscard]] bool has_taps_innermost() const {
    return gemm_.taps > 1 && gemm_.right_channel_stride != 1;
  }

  template <class Source>
  [[nodiscard]] Lines<Source> lines(const OperandBlock& block) const {
    return lines_of<Source>(gemm_.right, gemm_.right_column_stride, gemm_.right_channel_stride,
                            block);
  }

  /// For Gemm::right_windows. A step's pixels are first gathered into a matrix.
  template <class Source>
  [[gnu::noinline]] void pack_windows(const OperandBlock& block, Word* strips, Index strip_stride,
                                      TilePrefetcher& fetch_some) const {
    constexpr Index kColumns = 256;
    constexpr Index kVector = kVectorBytes / sizeof(Source);
    constexpr Index kStride = kColumns + kVector;
    alignas(kVectorBytes) Source matrix[Format::kStepDepth * kStride];
    Gemm image = gemm_;
    image.left = gemm_.right;
    const Index channels = image.image_channels;
    for (Index column = block.lines.begin; column < block.lines.end; column += kColumns) {
      const Index count = smaller(kColumns, block.lines.end - column);
      struct Piece {
        Index column, offset, bytes, tap;
      } pieces[kColumns / kVector + Windows::kMostTaps];
      Piece* end = pieces;
      for (Index at = 0; at < count; at += end++->bytes / Index{sizeof(Source)}) {
        const Index tap = (column + at) / channels;
        const Index channel = (column + at) % channels;
        *end = {at, image.right_windows->tap_offsets[tap] + channel,
                smaller(smaller(channels - channel, count - at), kVector) * Index{sizeof(Source)},
                tap};
      }
      Word* to = strips + (column - block.lines.begin) / kStripLines * strip_stride;
      CursorOf<Source> cursor(image, image.right_windows, block.depth.begin);
      for (Index rest = block.depth.size(); rest > 0;
           rest -= Format::kStepDepth, to += Format::kStepWords) {
        const Index pixels = smaller(rest, Format::kStepDepth);
        for (Index pixel = 0; pixel < pixels; ++pixel) {
          const RowOf<Source> window = cursor.next();
          for (const Piece* piece = pieces; piece < end; ++piece) {
            const Index bytes = piece->bytes * Index(window.taps >> piece->tap & 1);
            store(reinterpret_cast<Word*>(matrix + pixel * kStride + piece->column),
                  insert_bytes(Ints{}, 0, window.start + piece->offset, bytes));
          }
        }
        TilePacker<Format, Source>::template pack<true>({matrix, count, 1, pixels, kStride}, to,
                                                        strip_stride, fetch_some);
      }
    }
  }

  /// Element by element, which is meant for weights that are packed once.
  template <class Source>
  void pack_filters(const OperandBlock& block, Word* strips, Index strip_stride) const {
    using Packer = TilePacker<Format, Source>;
    for (Index k = 0; k < block.lines.size(); ++k) {
      const Source* filter = static_cast<const Source*>(gemm_.right) +
                             (block.lines.begin + k) * gemm_.right_column_stride;
      typename Packer::RowWriter writer(strips, strip_stride, k);
      for (Index at = block.depth.begin; at < block.depth.end; ++at)
        writer.append(filter + at % gemm_.channels * gemm_.taps + at / gemm_.channels, 1);
      writer.finish();
    }
    for (Index k = 0; k < block.lines.size(); k += kLanes) {
      for (Index step = 0; step < Format::steps(block.depth.size()); ++step)
        Packer::transpose(Packer::tile_at(strips, strip_stride, k) + step * Format::kStepWords);
    }
  }

  const Gemm& gemm_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
