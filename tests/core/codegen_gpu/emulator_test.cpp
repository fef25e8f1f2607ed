#include <gmock/gmock.h>

#include <cmath>

#include "support/error.h"
#include "tests/core/codegen_gpu/emulation.h"

namespace braze::codegen_gpu {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Emulator, LdsStartsPoisoned) {
  EXPECT_TRUE(std::isnan(run_block("out[t] = ((float*)lds)[t];")[5]));
}

TEST(Emulator, ShufflesStayWithinAWave) {
  for (const int wave : {32, 64}) {
    const auto out =
        run_block(fmt::format("out[t] = __shfl(__shfl(t, t + 1, {0}), t + 1, {0});", wave),
                  wave == 64 ? "gfx942" : "gfx1100");
    for (int t = 0; t < 128; ++t) EXPECT_EQ(out[t], t - t % wave + (t + 2) % wave);
  }
}

TEST(Emulator, TheSeedDecidesTheOrderOfThreads) {
  const std::string body = "out[t] = atomicAdd(out + 255, 1.0f);";
  const auto in_order = run_block(body, "gfx942", 0);
  EXPECT_TRUE(std::is_sorted(in_order.begin(), in_order.begin() + 128));
  EXPECT_NE(run_block(body, "gfx942", 1), in_order);
  EXPECT_NE(run_block(body, "gfx942", 1), run_block(body, "gfx942", 2));
}

TEST(Emulator, ReportsWhatAGpuWouldNotSurvive) {
  const auto expect = [](const char* body, const char* words) {
    EXPECT_THAT([&] { run_block(body); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect("if (t < 64) __syncthreads();", "others wait at a barrier");
  expect("if (t != 3) __shfl(t, 0, 64);", "only some lanes of a wave");
  expect("ptx::ldmatrix(*(unsigned(*)[4])out, lds + 8);", "not aligned");
  expect("lds[512] = 0;", "past its LDS");
}

}  // namespace
}  // namespace braze::codegen_gpu
