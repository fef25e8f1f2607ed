#pragma once

#include "codegen_cpu/kernels/quantized_kernel.h"
#include "codegen_cpu/kernels/simd.h"

// Rounds the left operand of a quantized matmul to int8, in the groups of the weights.

namespace braze::codegen_cpu::BRAZE_ISA {

using graph::kSmallestGroup;

struct RoundedGroup {
  std::int32_t quads[kSmallestGroup / 4];
  std::int32_t start;  ///< Of a dot product, which makes up for the zero point of the weights.
  float scale;
};

/// The sum of each two neighbours fits in 8 bits too, so that processors without VNNI can multiply
/// the bytes themselves. A group that is not finite gets a scale that is not.
BZ_INLINE void round_group(const float* from, const float* factors, int bits, RoundedGroup& to) {
  constexpr int kVectors = kSmallestGroup / kLanes;
  constexpr float kRounder = bz::Format<float>::kRounder;
  constexpr float kLeastScale = 0x1p-126F;
  using Pairs = bz::Vec<std::uint64_t, kLanes / 2>;
  // As integers, sizes keep their order, and a NaN is the largest.
  const auto larger_bits = [](auto a, auto b)
                               __attribute__((always_inline)) { return bz::at_least(a, b); };
  Floats values[kVectors];
  Ints sizes{};
  BRAZE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    values[v] = load(from + v * kLanes) * load(factors + v * kLanes);
    const auto pairs = Pairs(values[v]);
    const Floats sums = values[v] + Floats((pairs << 32) | (pairs >> 32));
    sizes = larger_bits(sizes, larger_bits(Ints(bz::abs(values[v])), Ints(bz::abs(sums))));
  }
  const float peak = __builtin_bit_cast(float, std::int32_t{bz::fold_lanes(sizes, larger_bits)[0]});
  const float scale = peak * (1.0F / 127);
  to.scale = scale < kLeastScale ? kLeastScale : scale;
  const Floats inverse = splat(1 / to.scale);
  Bits total{};
  BRAZE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Bits whole =
        Bits(values[v] * inverse + kRounder) - __builtin_bit_cast(std::uint32_t, kRounder);
    const auto bytes = bz::convert<std::uint8_t>(whole);
    __builtin_memcpy(to.quads + v * kLanes / 4, &bytes, kLanes);
    total -= whole;
  }
  const auto add = [](auto a, auto b) __attribute__((always_inline)) { return a + b; };
  to.start = static_cast<std::int32_t>(bz::fold_lanes(total, add)[0] << (bits - 1));
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
