// Each kind of kernel in the emulator, with its text or its block's shape changed.
#include <gmock/gmock.h>

#include <random>

#include "codegen_gpu/backend.h"
#include "codegen_gpu/emit/emitters.h"
#include "codegen_gpu/launch_step.h"
#include "graph/ir/builder.h"
#include "lowering/from_graph/lower.h"
#include "lowering/passes/passes.h"
#include "runtime/scratch_pool.h"
#include "runtime/tensor.h"
#include "tests/core/codegen_gpu/emulation.h"

namespace braze::codegen_gpu {
namespace {

/// A kernel of each kind that has barriers.
Graph graph_with_barriers() {
  Builder builder;
  const auto input = [&](const Shape& shape) {
    return builder.input({DType::F32, shape}, row_major_strides(shape));
  };
  const auto output = [&](Value x) { builder.output(x, row_major_strides(x.shape())); };
  output(builder.matmul(input({32, 96}), input({96, 32})));
  output(builder.matmul(input({20, 2100}), input({2100, 40})));
  output(
      builder.attention({input({1, 1, 64, 80}), input({1, 1, 96, 80}), input({1, 1, 96, 16})}, {}));
  output(builder.attention({input({1, 2, 1, 16}), input({1, 2, 700, 16}), input({1, 2, 700, 16})},
                           {}));
  output(builder.attention({input({1, 1, 64, 16}), input({1, 1, 64, 16}), input({1, 1, 64, 16}),
                            input({1, 1, 64, 16}), input({1, 1, 64, 3})},
                           {.gradient = true}));
  output(builder.permute(input({32, 64}), std::array{1, 0}));
  output(builder.scan(Op::Add, input({4, 4000}), 1));
  const Value keys = input({3000});
  output(builder.reindex(keys, {3000}, {{index_operand(0, 3000)}},
                         {builder.arg_sort(keys, 0, 3000, false)}));
  const Value rows = input({4, 1024});
  const Value centred =
      builder.pointwise(Op::Sub, {rows, builder.reduce(Op::Maximum, rows, {1}, true)});
  output(builder.reduce(Op::Add, centred, {1}));
  return std::move(builder).finish();
}

class Kernels : public testing::TestWithParam<const char*> {
 protected:
  Kernels() {
    fuse_kernels(program, backend.tuning());
    merge_stages(program);
    shrink_temporaries(program);
  }

  /// For each step, its candidate of that number, or else its last.
  [[nodiscard]] std::vector<GpuKernel> candidates(std::size_t number) const {
    std::vector<GpuKernel> kernels;
    for (const ProgramStep& step : program.steps)
      kernels.push_back(emit_step(step, {program, architecture, false, false, number + 1}).back());
    return kernels;
  }

  [[nodiscard]] std::string text_of(const std::vector<GpuKernel>& kernels) const {
    std::string text = backend.prelude();
    for (int k = 0; k < std::ssize(kernels); ++k) text += source_of(kernels[k], k);
    return text;
  }

  /// All outputs, after the kernels have run with this text.
  std::vector<float> run(const std::vector<GpuKernel>& kernels, const std::string& text) {
    const auto module = emulate({text, std::vector<std::string>(kernels.size())}, GetParam());
    std::minstd_rand random;
    std::vector<std::vector<float>> buffers;
    std::vector<void*> addresses;
    for (const Buffer& buffer : program.buffers) {
      auto& values =
          buffers.emplace_back(evaluate_layout(buffer.type, buffer.strides, {}).byte_span() / 4);
      std::ranges::generate(values,
                            [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
      addresses.push_back(values.data());
    }
    for (int k = 0; k < std::ssize(kernels); ++k) {
      const auto step = launch_step(kernels[k], {module, k})({}, 1);
      step.run({addresses.data()}, 0, 1, Scratch(step.work.scratch_bytes).data());
    }
    std::vector<float> outputs;
    for (std::size_t k = 0; k < buffers.size(); ++k) {
      if (program.buffers[k].kind == Buffer::Kind::Output)
        outputs.insert(outputs.end(), buffers[k].begin(), buffers[k].end());
    }
    return outputs;
  }

  Architecture architecture = emulator_driver().architecture(GetParam());
  GpuBackend backend{{&emulator_driver(), architecture}, {}, nullptr};
  Program program = lower(graph_with_barriers(), true, backend.tuning());
};

class Barriers : public Kernels {};
INSTANTIATE_TEST_SUITE_P(Quick, Barriers, testing::Values("gfx942"));
INSTANTIATE_TEST_SUITE_P(Quick, Kernels, testing::Values("gfx942", "sm_90"));

TEST_P(Kernels, EachCandidateOfAutotuneGivesTheSameResults) {
  const std::vector<float> expected = run(candidates(0), text_of(candidates(0)));
  for (std::size_t number = 1; number < 6; ++number) {
    const std::vector<GpuKernel> kernels = candidates(number);
    ASSERT_NE(text_of(kernels), text_of(candidates(number - 1)));
    EXPECT_THAT(run(kernels, text_of(kernels)),
                testing::Pointwise(testing::FloatNear(1e-3), expected));
  }
}

TEST_P(Barriers, RemovingAnyOneChangesAResult) {
  constexpr std::string_view kBarrier = "  __syncthreads();";
  const std::vector<GpuKernel> kernels = candidates(0);
  const std::string text = text_of(kernels);
  const auto expected = run(kernels, text);
  ASSERT_TRUE(run(kernels, text) == expected);
  int removed = 0;
  for (std::size_t at = text.find(kBarrier); at != std::string::npos;
       at = text.find(kBarrier, at + 1), ++removed) {
    EXPECT_FALSE(run(kernels, std::string(text).erase(at, kBarrier.size())) == expected)
        << text.substr(at - 200, 300);
  }
  EXPECT_GE(removed, 12);
}

}  // namespace
}  // namespace braze::codegen_gpu
