#include <bit>
#include <cstring>

#include "tests/core/codegen_cpu/instruction_models.h"
#include "tests/core/codegen_cpu/library_harness.h"

namespace braze::codegen_cpu::library_test {
namespace {

/// Small whole numbers and powers of two, so that no rounding changes anything.
struct PackedProblem {
  PackedProblem(Random& random, int code_bits)
      : bits(code_bits),
        rows(random.pick({1, 17, 40, 300})),
        columns(random.pick({5, 32, 170})),
        depth(rows > 40 ? 32 : random.pick({32, 96, 1120})) {
    const auto draw = [&](std::int64_t count, const auto& value) {
      std::vector<decltype(value())> all(count);
      std::ranges::generate(all, value);
      return all;
    };
    const std::int64_t padded = (columns + 31) / 32 * 32;
    left = draw(rows * depth, [&] { return static_cast<float>(random.pick({-3, 0, 1, 2})); });
    factors = draw(depth, [&] { return static_cast<float>(random.pick({1, 2})); });
    words = draw(padded * depth * bits / 32, [&] {
      return static_cast<std::int32_t>(random.pick({0, -1, 0x1234abcd, 0x7f80f008, -0x5a3c9e17}));
    });
    scales = draw(padded * depth / 32,
                  [&] { return static_cast<std::uint16_t>(random.pick({0x3f80, 0xbf00, 0})); });
  }

  [[nodiscard]] float weight(std::int64_t column, std::int64_t k) const {
    const auto at = [&](std::int64_t each) {
      return ((column / 32 * depth + k) / each * 32) + (column % 32);
    };
    const auto word = static_cast<std::uint32_t>(words[at(32 / bits)]);
    const auto code =
        static_cast<int>(word >> (k % 4 * 8 + (bits == 4 ? k & 4 : 0)) & ((1 << bits) - 1));
    return static_cast<float>(code - (1 << (bits - 1))) *
           std::bit_cast<float>(scales[at(32)] << 16);
  }

  void check(const QuantizedKernel& kernel) {
    sums.assign(rows * columns, -1);
    const auto finish = [](const void* context, const Region& region, const void* values,
                           std::int64_t stride) {
      auto& own = *const_cast<PackedProblem*>(static_cast<const PackedProblem*>(context));
      for (std::int64_t row = region.row_begin; row < region.row_end; ++row) {
        std::memcpy(&own.sums[(row * own.columns) + region.column_begin],
                    static_cast<const float*>(values) + ((row - region.row_begin) * stride),
                    (region.column_end - region.column_begin) * sizeof(float));
      }
    };
    const QuantizedGemm gemm{left.data(), words.data(), scales.data(), nullptr, factors.data(),
                             true,        false,        bits,          depth,   32,
                             finish,      this,         nullptr};
    std::vector scratch(kernel.scratch_bytes(rows, depth), std::byte{0xff});
    const std::int64_t cut = std::min<std::int64_t>(columns, 32);
    kernel.run(gemm, {0, rows, 0, cut}, scratch.data());
    kernel.run(gemm, {0, rows, cut, columns}, scratch.data());
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      float expected = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        expected += left[(at / columns * depth) + k] * factors[k] * weight(at % columns, k);
      ASSERT_EQ(sums[at], expected) << rows << " x " << columns << " x " << depth << ", at " << at;
    }
  }

  int bits;
  std::int64_t rows, columns, depth;
  std::vector<float> left, factors, sums;
  std::vector<std::int32_t> words;
  std::vector<std::uint16_t> scales;
};

TEST(TileGemm, MultipliesWeightsInGroups) {
  for (const TileVariant& variant : tile_variants()) {
    for (int seed = 0; seed < 16 && variant.kernels->quantized.run != nullptr; ++seed) {
      SCOPED_TRACE(variant.name);
      Random random(seed);
      PackedProblem(random, seed % 2 == 0 ? 4 : 8).check(variant.kernels->quantized);
    }
  }
}

}  // namespace
}  // namespace braze::codegen_cpu::library_test
