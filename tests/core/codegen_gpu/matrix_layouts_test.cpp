// Kernels and the emulator could share a mistake about which lane holds which element of a matrix.
// So this gives each instruction operands in the places that its vendor names, and expects their
// matmul in the vendor's places too. The sources are:
//
// - CDNA and RDNA 3: ROCm/amd_matrix_instruction_calculator, matrix_calculator.py at 376e319.
// - RDNA 4: that calculator's equations for gfx12, as ROCm's lowering of WMMA to MFMA quotes them.
// - NVIDIA: the layouts of CUTLASS, in cute/atom/mma_traits_sm80.hpp.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "tests/core/codegen_gpu/emulation.h"

namespace braze::codegen_gpu {
namespace {

struct Place {
  int lane, element;
};
/// Of an operand, by its row or column and its depth. Of the result, by row and column.
using Placing = std::function<Place(int, int)>;

struct Instruction {
  std::string architecture, type;
  std::string call;  ///< From the vectors a and b into c.
  int columns, depth;
  Placing a, b, d;
  int copies = 1;  ///< Of the operands, 16 lanes apart.
};

/// Two neighbouring 16-bit elements share a register, the even one in its low half.
std::vector<Instruction> instructions() {
  const Placing mfma_d = [](int i, int j) { return Place{16 * (i / 4) + j, i % 4}; };
  const Placing mfma_16 = [](int i, int k) { return Place{16 * (k / 4) + i, k % 4}; };
  const Placing mfma_32 = [](int i, int k) { return Place{16 * k + i, 0}; };
  const Placing gfx11 = [](int i, int k) { return Place{i, k}; };
  const Placing gfx11_d = [](int i, int j) { return Place{(16 * i + j) % 32, i / 2}; };
  const Placing gfx12 = [](int i, int k) {
    return Place{16 * (k / 4 % 2) + i, 4 * (k / 8) + k % 4};
  };
  const Placing gfx12_d = [](int i, int j) { return Place{16 * (i / 8) + j, i % 8}; };
  const Placing mma_d = [](int i, int j) {
    return Place{4 * (i % 8) + j / 2, 2 * (i / 8) + j % 2};
  };
  const Placing mma_a = [](int i, int k) {
    return Place{4 * (i % 8) + k % 8 / 2, 4 * (k / 8) + 2 * (i / 8) + k % 2};
  };
  const Placing mma_b = [](int j, int k) { return Place{4 * j + k % 8 / 2, 2 * (k / 8) + k % 2}; };
  const Placing tf32_a = [](int i, int k) {
    return Place{4 * (i % 8) + k % 4, 2 * (k / 4) + i / 8};
  };
  const Placing tf32_b = [](int j, int k) { return Place{4 * j + k % 4, k / 4}; };

  const auto amd = [](std::string_view name) {
    return fmt::format("c = __builtin_amdgcn_{}(a, b, c)", name);
  };
  const auto nvidia = [](std::string_view type) {
    return fmt::format("ptx::mma_{}((float(&)[4])c, (unsigned(&)[4])a, (unsigned(&)[2])b)", type);
  };
  return {
      {"gfx942", "float", amd("mfma_f32_16x16x4f32"), 16, 4, mfma_32, mfma_32, mfma_d},
      {"gfx942", "_Float16", amd("mfma_f32_16x16x16f16"), 16, 16, mfma_16, mfma_16, mfma_d},
      {"gfx942", "short", amd("mfma_f32_16x16x16bf16_1k"), 16, 16, mfma_16, mfma_16, mfma_d},
      {"gfx1100", "_Float16", amd("wmma_f32_16x16x16_f16_w32"), 16, 16, gfx11, gfx11, gfx11_d, 2},
      {"gfx1100", "short", amd("wmma_f32_16x16x16_bf16_w32"), 16, 16, gfx11, gfx11, gfx11_d, 2},
      {"gfx1201", "_Float16", amd("wmma_f32_16x16x16_f16_w32_gfx12"), 16, 16, gfx12, gfx12,
       gfx12_d},
      {"gfx1201", "short", amd("wmma_f32_16x16x16_bf16_w32_gfx12"), 16, 16, gfx12, gfx12, gfx12_d},
      {"sm_90", "_Float16", nvidia("f16"), 8, 16, mma_a, mma_b, mma_d},
      {"sm_90", "short", nvidia("bf16"), 8, 16, mma_a, mma_b, mma_d},
      {"sm_90", "float", nvidia("tf32"), 8, 8, tf32_a, tf32_b, mma_d}};
}

/// A `short` holds a bfloat16. Each lane has 16 floats for each of a, b and c.
constexpr std::string_view kBody = R"(
  using braze::codegen_gpu::emulated::Lanes;
  const auto element = [](float x) -> {0} {{
    return __is_same({0}, short) ? __builtin_bit_cast(int, x) >> 16 : x;
  }};
  float* own = out + 48 * t;
  Lanes<{0}, {1}> a;
  Lanes<{0}, {2}> b;
  Lanes<float, {3}> c;
  for (int e = 0; e < {1}; ++e) a[e] = element(own[e]);
  for (int e = 0; e < {2}; ++e) b[e] = element(own[16 + e]);
  for (int e = 0; e < {3}; ++e) c[e] = own[32 + e];
  {4};
  for (int e = 0; e < {3}; ++e) own[32 + e] = c[e];)";

TEST(MatrixLayouts, AreTheVendors) {
  std::minstd_rand random;
  for (const Instruction& instruction : instructions()) {
    const int wave = emulator_driver().architecture(instruction.architecture).wave;
    std::vector<float> lanes(48L * wave);
    const auto at = [](Place place, int operand) {
      return 48 * place.lane + 16 * operand + place.element;
    };
    const auto fill = [&](const Placing& placing, int operand, int rows, int columns, int copies) {
      for (int k = 0; k < rows * columns; ++k) {
        const auto value = static_cast<float>(random() % 200) - 100;
        for (int copy = 0; copy < copies; ++copy)
          lanes.at(at(placing(k / columns, k % columns), operand) + 48 * 16 * copy) = value;
      }
      return rows * columns * copies / wave;
    };
    const int of_a = fill(instruction.a, 0, 16, instruction.depth, instruction.copies);
    const int of_b =
        fill(instruction.b, 1, instruction.columns, instruction.depth, instruction.copies);
    const int of_c = fill(instruction.d, 2, 16, instruction.columns, 1);
    const std::vector<float> after =
        run_block(fmt::format(kBody, instruction.type, of_a, of_b, of_c, instruction.call),
                  instruction.architecture, 1, wave, lanes);
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < instruction.columns; ++j) {
        float sum = lanes[at(instruction.d(i, j), 2)];
        for (int k = 0; k < instruction.depth; ++k)
          sum += lanes[at(instruction.a(i, k), 0)] * lanes[at(instruction.b(j, k), 1)];
        ASSERT_EQ(after[at(instruction.d(i, j), 2)], sum)
            << instruction.call << " at " << i << ", " << j;
      }
    }
  }
}

}  // namespace
}  // namespace braze::codegen_gpu
