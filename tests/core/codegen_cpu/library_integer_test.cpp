#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "codegen_cpu/library/product_kernel.h"
#include "codegen_cpu/templates/product_integer.h"

namespace braze {
namespace {

using simd::sse42::Ints;

/// What the one instruction of VNNI does, so that the code around it runs on any processor.
struct PlainQuadDot {
  static constexpr int kPlanes = 1;

  static void accumulate(Ints* sums, Ints left, const Ints* right) {
    for (int k = 0; k < 32; ++k) {
      const int lane = k / 4 % 4;
      const int shift = k % 4 * 8;
      sums[k / 16][lane] += static_cast<std::uint8_t>(left[lane] >> shift) *
                            static_cast<std::int8_t>(right[k / 16][lane] >> shift);
    }
  }
};

struct Matrices {
  Matrices(std::int64_t rows, std::int64_t depth, std::int64_t columns)
      : rows(rows),
        depth(depth),
        columns(columns),
        left(rows * depth),
        right(depth * columns),
        out(rows * columns),
        expected(rows * columns) {
    std::mt19937 random(1);
    const auto draw = [&] { return random() % 2 == 0 ? 255 : static_cast<int>(random() % 255); };
    for (auto& value : left) value = static_cast<std::uint8_t>(draw());
    for (auto& value : right) value = static_cast<std::int8_t>(127 - draw());
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      for (std::int64_t k = 0; k < depth; ++k)
        expected[at] += left[(at / columns * depth) + k] * right[(at % columns * depth) + k];
    }
  }

  std::int64_t rows, depth, columns;
  std::vector<std::uint8_t> left;
  std::vector<std::int8_t> right;  ///< Column by column.
  std::vector<std::int32_t> out, expected;
};

void multiply(const ProductKernel& kernel, Matrices& own) {
  Product product{};
  product.left = own.left.data();
  product.right = own.right.data();
  product.left_row_stride = product.right_column_stride = product.channels = own.depth;
  product.left_channel_stride = product.right_channel_stride = product.taps = 1;
  product.columns = own.columns;
  product.context = &own;
  product.finish = [](const void* context, const Region& region, const float* values,
                      std::int64_t stride) {
    auto& to = *const_cast<Matrices*>(static_cast<const Matrices*>(context));
    for (std::int64_t row = region.row_begin; row < region.row_end; ++row, values += stride) {
      std::memcpy(&to.out[(row * to.columns) + region.column_begin], values,
                  (region.column_end - region.column_begin) * sizeof(float));
    }
  };
  const Blocking blocking{ProductMethod::Integer, own.depth, 64, 12};
  std::vector<std::byte> scratch(kernel.scratch_bytes(product, blocking));
  kernel.run(product, blocking, {0, own.rows, 0, own.columns}, scratch.data());
}

TEST(IntegerProduct, EveryKernelThatTheHostCanRunIsExact) {
  std::vector kernels{simd::sse42::kInteger<PlainQuadDot>, kIntegerSse42};
  if (host_supports(Isa::Avx2)) kernels.push_back(kIntegerAvx2);
  if (host_has_vnni(Isa::Avx2)) kernels.push_back(kIntegerAvx2Vnni);
  if (host_supports(Isa::Avx512)) kernels.push_back(kIntegerAvx512);
  if (host_has_vnni(Isa::Avx512)) kernels.push_back(kIntegerAvx512Vnni);
  for (const ProductKernel& kernel : kernels) {
    for (const int depth : {1, 6, 64, 149}) {
      Matrices matrices(29, depth, 83);
      multiply(kernel, matrices);
      EXPECT_EQ(matrices.out, matrices.expected) << kernel.panel << " columns, depth " << depth;
    }
  }
}

}  // namespace
}  // namespace braze
