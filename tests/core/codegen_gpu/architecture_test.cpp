#include "codegen_gpu/driver/architecture.h"

#include <gmock/gmock.h>

#include "codegen_gpu/driver/hip/hip.h"
#include "support/error.h"

namespace braze::codegen_gpu {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Architecture, TakesWellFormedNamesOnly) {
  EXPECT_EQ(hip_driver().architecture("gfx90a:sramecc+:xnack-").processor(), "gfx90a");
  EXPECT_EQ(hip_driver().architecture("gfx1201").wave, 32);
  EXPECT_EQ(cuda_driver().architecture("sm90").id, "sm_90");
  const auto expect_refused = [](const Driver& driver, std::initializer_list<const char*> ids) {
    for (const char* id : ids) {
      EXPECT_THAT([&] { (void)driver.architecture(id); },
                  ThrowsMessage<Error>(HasSubstr("unknown GPU")))
          << id;
    }
  };
  expect_refused(hip_driver(), {"", "gfx", "gfx1", "sm_90", "gfx942:", "gfx942:xnack", "gfx942 -O0",
                                "gfx942:xnack+ -O0"});
  expect_refused(cuda_driver(), {"", "sm", "sm_", "sm_9", "90", "gfx942", "sm_90 -G", "sm_-90"});
}

TEST(Architecture, OneThatIsNotListedHasPortableKernelsThatCompile) {
  for (const auto& [id, wave] : {std::pair("gfx900", 64), std::pair("gfx1010", 32),
                                 std::pair("gfx1036", 32), std::pair("gfx1152", 32)}) {
    const Architecture architecture = hip_driver().architecture(id);
    EXPECT_EQ(architecture.cores, MatrixCores::None) << id;
    EXPECT_EQ(architecture.wave, wave) << id;
    const GpuProgram program{fmt::format("static_assert(__AMDGCN_WAVEFRONT_SIZE == {});", wave),
                             {}};
    EXPECT_NO_THROW((void)hip_driver().compile(program, architecture)) << id;
  }
}

TEST(Architecture, OneThatTheCompilerLacksIsAnError) {
  for (const auto& [driver, id] :
       {std::pair(&hip_driver(), "gfx1999"), std::pair(&cuda_driver(), "sm_999")}) {
    EXPECT_THAT(
        [&] { (void)driver->compile({"", {"__global__ void k() {}"}}, driver->architecture(id)); },
        ThrowsMessage<Error>(HasSubstr(id)));
  }
}

TEST(Architecture, OccupancyIsLimitedByRegistersAndLds) {
  const Architecture cdna = hip_driver().architecture("gfx942");
  EXPECT_EQ(cdna.occupancy(64, 0, 256), 8);
  EXPECT_EQ(cdna.occupancy(65, 0, 256), 7);
  EXPECT_EQ(cdna.occupancy(256, 0, 256), 2);
  EXPECT_EQ(cdna.occupancy(8, 32768, 256), 2);
  EXPECT_EQ(hip_driver().architecture("gfx1100").occupancy(97, 0, 256), 12);
  EXPECT_EQ(cuda_driver().architecture("sm_90").occupancy(32, 0, 256), 16);
  EXPECT_EQ(cuda_driver().architecture("sm_90").occupancy(128, 0, 256), 4);
}

TEST(SharedLibrary, SaysWhatIsMissing) {
  EXPECT_THAT([] { SharedLibrary("no_such_part", hip::rocm_search()); },
              ThrowsMessage<Error>(testing::ContainsRegex("libno_such_part.*ROCM_PATH")));
  EXPECT_THAT([] { (void)SharedLibrary("hiprtc", hip::rocm_search())["no_such_function"]; },
              ThrowsMessage<Error>(HasSubstr("has no no_such_function")));
}

TEST(Compilers, AnErrorHasTheCompilersMessage) {
  for (const auto& [driver, id] :
       {std::pair(&hip_driver(), "gfx942"), std::pair(&cuda_driver(), "sm_90")}) {
    EXPECT_THAT(
        [&] {
          (void)driver->compile({"", {"__global__ void k() { mistyped(); }"}},
                                driver->architecture(id));
        },
        ThrowsMessage<Error>(testing::ContainsRegex("identifier .mistyped")));
  }
}

TEST(Compilers, SpillsAreReported) {
  // A block this large leaves each thread fewer registers than it has sums.
  const GpuProgram program{"", {R"(
      extern "C" __global__ void __launch_bounds__(1024) kernel_0(volatile float* p, int n) {
        float sums[200] = {};
        for (int k = 0; k < n; ++k) {
          _Pragma("unroll") for (int i = 0; i < 200; ++i) sums[i] += p[threadIdx.x + i];
        }
        _Pragma("unroll") for (int i = 0; i < 200; ++i) p[threadIdx.x + i] = sums[i];
      })"}};
  for (const auto& [driver, id] :
       {std::pair(&hip_driver(), "gfx906"), std::pair(&cuda_driver(), "sm_90")}) {
    const Resources used =
        driver->resources(driver->compile(program, driver->architecture(id))).at("kernel_0");
    EXPECT_GT(used.spilled_registers, 100) << id;
    EXPECT_GT(used.private_bytes, 400) << id;
  }
}

}  // namespace
}  // namespace braze::codegen_gpu
