#pragma once

#include "codegen_cpu/kernels/quantized/microkernel.h"

// Matmuls on weights that are quantized in groups. A block of rows meets one panel after the other,
// so the weights are read in order, where they lie.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr int kQuantizedRows = bz::kAvx512 ? 6 : 4;

/// The rows of a block, which stay in the second-level cache.
constexpr Index quantized_block_rows(Index rows, Index depth) {
  constexpr Index kMostRows = 132, kMostElements = 3 << 17;
  const Index blocks = (rows - 1) / smaller(kMostRows, kMostElements / depth + 1) + 1;
  return round_up((rows + blocks - 1) / blocks, kQuantizedRows);
}

/// Enough for any smaller number of rows too.
inline std::size_t quantized_scratch_bytes(Index rows, Index depth) {
  constexpr Index kEndless = Index{1} << 40;
  return smaller(rows, quantized_block_rows(kEndless, depth)) *
         (kQuantizedSumsStride * sizeof(float) + depth / kSmallestGroup * sizeof(RoundedGroup));
}

template <bool HasVnni, int CodeBits>
class QuantizedBlock {
 public:
  QuantizedBlock(const QuantizedGemm& gemm, Range rows, std::byte* scratch)
      : gemm_(gemm),
        rows_(rows),
        groups_(gemm.depth / gemm.group),
        sums_(reinterpret_cast<float*>(scratch)),
        rounded_(reinterpret_cast<RoundedGroup*>(sums_ + rows.size() * kQuantizedSumsStride)) {}

  void run(Range columns, const void* upcoming) const {
    if (gemm_.factors != nullptr) round_rows();
    for (Index first = columns.begin; first < columns.end; first += kQuantizedSumsStride) {
      const Index end = smaller(first + kQuantizedSumsStride, columns.end);
      for (Index column = first; column < end; column += kQuantizedColumns) {
        const Index lane = column % kPackedColumns, panel = column - lane;
        const Index next = panel + kPackedColumns;
        const void* ahead = next < columns.end    ? words_of(next)
                            : upcoming != nullptr ? upcoming
                                                  : words_of(panel);
        multiply({words_of(panel) + lane, panel * groups_ + lane,
                  reinterpret_cast<std::uintptr_t>(ahead) + lane * sizeof(std::int32_t)},
                 sums_ + column - first);
      }
      gemm_.finish(gemm_.context, {rows_.begin, rows_.end, first, end}, sums_,
                   kQuantizedSumsStride);
    }
    for (Index at = 0; is_streamed() && upcoming != nullptr && at < kStreamedAhead;
         at += kLineFloats)
      prefetch_once(static_cast<const std::int32_t*>(upcoming) + at);
  }

  [[nodiscard]] const std::int32_t* words_of(Index column) const {
    return gemm_.words + column * (gemm_.depth * CodeBits / 32);
  }

 private:
  [[nodiscard]] bool is_streamed() const {
    return gemm_.bypasses_caches && rows_.size() <= kQuantizedRows;
  }

  [[nodiscard]] const float* left_row(Index row) const {
    return gemm_.left + (rows_.begin + row) * gemm_.depth;
  }

  void round_rows() const {
    RoundedGroup* to = rounded_;
    for (Index first = 0; first < rows_.size(); first += kQuantizedRows) {
      const Index end = smaller(first + kQuantizedRows, rows_.size());
      for (Index k = 0; k < gemm_.depth; k += kSmallestGroup) {
        for (Index row = first; row < end; ++row)
          round_group(left_row(row) + k, gemm_.factors + k, CodeBits, *to++);
      }
    }
  }

  void multiply(const PanelColumns& panel, float* sums) const {
    for (Index row = 0; row < rows_.size(); row += kQuantizedRows) {
      float* to = sums + row * kQuantizedSumsStride;
      with_constant<kQuantizedRows>(rows_.size() - row, [&]<int Rows>() {
        const RoundedGroup* rounded = rounded_ + row * groups_;
        if (gemm_.factors == nullptr) {
          multiply_unrounded<CodeBits, Rows>(gemm_, left_row(row), panel, to);
        } else if (is_streamed()) {
          multiply_rounded<HasVnni, CodeBits, Rows, true>(gemm_, rounded, panel, to);
        } else {
          multiply_rounded<HasVnni, CodeBits, Rows, false>(gemm_, rounded, panel, to);
        }
      });
    }
  }

  const QuantizedGemm& gemm_;
  Range rows_;
  Index groups_;
  float* sums_;
  RoundedGroup* rounded_;
};

template <bool HasVnni, int CodeBits>
void multiply_quantized(const QuantizedGemm& gemm, const Region& region, std::byte* scratch) {
  const Index height = quantized_block_rows(region.row_end - region.row_begin, gemm.depth);
  for (Index row = region.row_begin; row < region.row_end; row += height) {
    const Index end = smaller(row + height, region.row_end);
    const QuantizedBlock<HasVnni, CodeBits> block(gemm, {row, end}, scratch);
    block.run({region.column_begin, region.column_end},
              end < region.row_end ? block.words_of(region.column_begin) : gemm.upcoming);
  }
}

template <bool HasVnni>
inline constexpr QuantizedKernel kQuantized{
    quantized_scratch_bytes,
    [](const QuantizedGemm& gemm, const Region& region, std::byte* scratch) {
      (gemm.bits == 4 ? multiply_quantized<HasVnni, 4>
                      : multiply_quantized<HasVnni, 8>)(gemm, region, scratch);
    }};

}  // namespace braze::codegen_cpu::BRAZE_ISA
