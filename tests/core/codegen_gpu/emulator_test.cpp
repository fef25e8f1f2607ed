#include "codegen_gpu/emulator/emulator.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "codegen_gpu/backend.h"
#include "codegen_gpu/emitters.h"
#include "codegen_gpu/launch_step.h"
#include "graph/builder.h"
#include "jit/compiler.h"
#include "lowering/fusion.h"
#include "lowering/lower.h"
#include "lowering/memory_plan.h"
#include "lowering/merge_stages.h"
#include "runtime/tensor.h"

namespace braze {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::shared_ptr<const Module> emulate(const HipProgram& program, int wave, std::uint32_t seed = 1) {
  return load_emulated(compile_to_object(emulated_source(program), host_isa()),
                       program.kernel_count, wave, seed);
}

/// What one block of 128 threads leaves in `out`, with `t` as the thread's index.
std::vector<float> run_block(const std::string& body, int wave = 64, std::uint32_t seed = 1) {
  const HipProgram program{
      "namespace bz { void kernel_0(float* out) { const int t = threadIdx.x;" + body + "}}", 1};
  std::vector<float> out(256);
  float* data = out.data();
  void* arguments = &data;
  emulate(program, wave, seed)->launch({0, 1, 128, 512, &arguments});
  return out;
}

TEST(Emulator, LdsStartsPoisoned) {
  EXPECT_TRUE(std::isnan(run_block("out[t] = ((float*)lds)[t];")[5]));
}

TEST(Emulator, ShufflesStayWithinAWave) {
  for (const int wave : {32, 64}) {
    const auto out =
        run_block(fmt::format("out[t] = __shfl(__shfl(t, t + 1, {0}), t + 1, {0});", wave), wave);
    for (int t = 0; t < 128; ++t) EXPECT_EQ(out[t], t - t % wave + (t + 2) % wave);
  }
}

TEST(Emulator, TheSeedDecidesTheOrderOfThreads) {
  const std::string body = "out[t] = atomicAdd(out + 255, 1.0f);";
  const auto in_order = run_block(body, 64, 0);
  EXPECT_TRUE(std::is_sorted(in_order.begin(), in_order.begin() + 128));
  EXPECT_NE(run_block(body, 64, 1), in_order);
  EXPECT_NE(run_block(body, 64, 1), run_block(body, 64, 2));
}

TEST(Emulator, ReportsWhatAGpuWouldNotSurvive) {
  const auto expect = [](const char* body, const char* words) {
    EXPECT_THAT([&] { run_block(body); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect("if (t < 64) __syncthreads();", "others wait at a barrier");
  expect("if (t != 3) __shfl(t, 0, 64);", "only some lanes of a wave");
  expect("lds[512] = 0;", "past its LDS");
}

/// A and B are written from AMD's description of the lanes, and D must be their product in it too.
TEST(Emulator, MatrixInstructionsHaveTheDocumentedLayouts) {
  struct Case {
    const char* builtin;
    int wave, elements, depth;
    const char* k;    ///< Of element e of lane t, in A and B.
    const char* row;  ///< Of element e of lane t, in D.
  };
  for (const Case& c :
       {Case{"mfma_f32_16x16x16f16", 64, 4, 16, "4 * (t / 16) + e", "4 * (t / 16) + e"},
        Case{"wmma_f32_16x16x16_f16_w32", 32, 16, 16, "e", "2 * e + t / 16"},
        Case{"wmma_f32_16x16x16_f16_w32_gfx12", 32, 8, 16, "8 * (t / 16) + e",
             "8 * (t / 16) + e"}}) {
    const auto out = run_block(fmt::format(R"(
        if (t >= {1}) return;
        braze::emulated::Lanes<_Float16, {2}> a, b;
        for (int e = 0; e < {2}; ++e) a[e] = t % 16 * 2 + ({3}), b[e] = t % 16 - ({3}) * 3;
        const auto d = __builtin_amdgcn_{0}(a, b, 1.0f);
        for (int e = 0; e < 256 / {1}; ++e) out[({4}) * 16 + t % 16] = d[e];)",
                                           c.builtin, c.wave, c.elements, c.k, c.row),
                               c.wave);
    for (int at = 0; at < 256; ++at) {
      int sum = 1;
      for (int k = 0; k < c.depth; ++k) sum += (at / 16 * 2 + k) * (at % 16 - k * 3);
      ASSERT_EQ(out[at], sum) << c.builtin << " at " << at;
    }
  }
}

/// A kernel of each kind that has barriers.
Graph graph_with_barriers() {
  Builder builder;
  const auto input = [&](const Shape& shape) {
    return builder.input({DType::F32, shape}, row_major_strides(shape));
  };
  const auto output = [&](Value x) { builder.output(x, row_major_strides(x.shape())); };
  output(builder.matmul(input({32, 96}), input({96, 32})));
  output(
      builder.attention({input({1, 1, 64, 16}), input({1, 1, 96, 16}), input({1, 1, 96, 16})}, {}));
  output(builder.attention({input({1, 1, 64, 16}), input({1, 1, 64, 16}), input({1, 1, 64, 16}),
                            input({1, 1, 64, 16}), input({1, 1, 64, 3})},
                           {.gradient = true}));
  output(builder.permute(input({32, 64}), std::array{1, 0}));
  output(builder.scan(Op::Add, input({4, 1024}), 1));
  const Value rows = input({4, 1024});
  const Value centred =
      builder.pointwise(Op::Sub, {rows, builder.reduce(Op::Maximum, rows, {1}, true)});
  output(builder.reduce(Op::Add, centred, {1}));
  return std::move(builder).finish();
}

class Barriers : public testing::Test {
 protected:
  Barriers() {
    fuse_kernels(program, backend.tuning());
    merge_stages(program);
    shrink_temporaries(program);
  }

  /// Every buffer, after the program has run with this text.
  std::vector<std::vector<float>> run(const std::string& text) {
    const auto module = emulate({text, static_cast<int>(program.steps.size())}, architecture.wave);
    std::minstd_rand random;
    std::vector<std::vector<float>> buffers;
    std::vector<void*> addresses;
    for (const Buffer& buffer : program.buffers) {
      auto& values =
          buffers.emplace_back(evaluate_layout(buffer.type, buffer.strides, {}).element_count());
      std::ranges::generate(values,
                            [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
      addresses.push_back(values.data());
    }
    for (int k = 0; k < std::ssize(program.steps); ++k) {
      const auto* call = std::get_if<Call>(&program.steps[k].action);
      const auto emit = call != nullptr && std::holds_alternative<node::Attention>(call->callee)
                            ? emit_attention
                            : emit_product;
      GpuKernel kernel = call != nullptr
                             ? emit(*call, program, architecture)
                             : emit_loops(*program.steps[k].loops(), program, architecture);
      launch_step(std::move(kernel), module, k)
          ->bind({}, 1)
          ->run({addresses.data()}, 0, 1, nullptr);
    }
    return buffers;
  }

  Architecture architecture = parse_architecture("gfx942");
  GpuBackend backend{{architecture, 1}, nullptr};
  Program program = lower(graph_with_barriers(), true, backend.tuning());
};

TEST_F(Barriers, RemovingAnyOneChangesAResult) {
  constexpr std::string_view kBarrier = "  __syncthreads();";
  const std::string text =
      backend.listing(program, std::vector<std::string>(program.steps.size()), Listing::Source);
  const auto expected = run(text);
  ASSERT_TRUE(run(text) == expected);
  int removed = 0;
  for (std::size_t at = text.find(kBarrier); at != std::string::npos;
       at = text.find(kBarrier, at + 1), ++removed) {
    EXPECT_FALSE(run(std::string(text).erase(at, kBarrier.size())) == expected)
        << text.substr(at - 200, 300);
  }
  EXPECT_GE(removed, 12);
}

}  // namespace
}  // namespace braze
