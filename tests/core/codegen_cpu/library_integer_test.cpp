#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "support/namespaces.h"
#include "tests/core/codegen_cpu/instruction_models.h"

namespace braze::codegen_cpu {
namespace {

struct Matrices {
  Matrices(std::int64_t rows, std::int64_t depth, std::int64_t columns, bool has_zeros)
      : rows(rows),
        depth(depth),
        columns(columns),
        left(rows * depth),
        right(depth * columns),
        zeros(columns),
        out(rows * columns),
        expected(rows * columns) {
    std::mt19937 random(1);
    const auto draw = [&] { return random() % 2 == 0 ? 255 : static_cast<int>(random() % 255); };
    for (auto& value : left) value = static_cast<std::uint8_t>(draw());
    for (auto& value : right) value = static_cast<std::int8_t>(127 - draw());
    for (auto& value : zeros) value = has_zeros ? 127 - draw() : 0;
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      const std::int64_t column = at % columns;
      for (std::int64_t k = 0; k < depth; ++k) {
        expected[at] +=
            left[(at / columns * depth) + k] * (right[(column * depth) + k] - zeros[column]);
      }
    }
  }

  std::int64_t rows, depth, columns;
  std::vector<std::uint8_t> left;
  std::vector<std::int8_t> right;  ///< Column by column.
  std::vector<std::int32_t> zeros, out, expected;
};

void multiply(const GemmKernel& kernel, Matrices& own, std::int64_t lines, bool prepacks) {
  Gemm gemm{};
  gemm.left = own.left.data();
  gemm.right = own.right.data();
  gemm.right_zeros = own.zeros.data();
  gemm.left_row_stride = gemm.right_column_stride = gemm.channels = own.depth;
  gemm.left_channel_stride = gemm.right_channel_stride = gemm.taps = 1;
  gemm.columns = own.columns;
  gemm.context = &own;
  gemm.finish = [](const void* context, const Region& region, const void* sums,
                   std::int64_t stride) {
    const auto* values = static_cast<const std::int32_t*>(sums);
    auto& to = *const_cast<Matrices*>(static_cast<const Matrices*>(context));
    for (std::int64_t row = region.row_begin; row < region.row_end; ++row, values += stride) {
      std::memcpy(&to.out[(row * to.columns) + region.column_begin], values,
                  (region.column_end - region.column_begin) * sizeof(float));
    }
  };
  const Blocking blocking{GemmMethod::Integer, own.depth, 64, lines};
  std::vector<float> packed((own.columns + kernel.panel) * (((own.depth + 3) / 4) + 1));
  for (std::int64_t column = 0; prepacks && column < own.columns; column += kernel.panel)
    kernel.pack(gemm, blocking, column, packed.data());
  gemm.packed = prepacks ? packed.data() : nullptr;
  std::vector scratch(kernel.scratch_bytes(gemm, blocking), std::byte{0xa5});
  kernel.run(gemm, blocking, {0, own.rows, 0, own.columns}, scratch.data());
}

std::vector<GemmKernel> kernels_for_host() {
  std::vector kernels{modelled_sse42::kVnniKernel, sse42::kKernels.int8};
  if (host_supports(Isa::Avx2)) kernels.push_back(avx2::kKernels.int8);
  if (host_has_vnni(Isa::Avx2)) kernels.push_back(avx2::kKernels.int8_vnni);
  if (host_supports(Isa::Avx512))
    kernels.insert(kernels.end(), {avx512::kKernels.int8, modelled_avx512::kVnniKernel});
  if (host_has_vnni(Isa::Avx512)) kernels.push_back(avx512::kKernels.int8_vnni);

  return kernels;
}

TEST(IntegerGemm, EveryKernelThatTheHostCanRunIsExact) {
  const std::vector<GemmKernel> kernels = kernels_for_host();
  for (const int rows : {3, 16, 29, 81}) {
    for (const int depth : {1, 6, 16, 61, 64, 65, 149}) {
      for (const bool has_zeros : {false, true}) {
        const Matrices given(rows, depth, 83, has_zeros);
        for (std::size_t k = 0; k < kernels.size(); ++k) {
          for (const auto& [lines, prepacks] : {std::pair(12, false), std::pair(48, true)}) {
            Matrices own = given;
            multiply(kernels[k], own, lines, prepacks);
            ASSERT_EQ(own.out, own.expected) << "kernel " << k << ", " << rows << " x " << depth;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace braze::codegen_cpu
