// Executables for a GPU, compiled by the real hiprtc and run against a double of libamdhip64.
#include <gmock/gmock.h>

#include "api/compile.h"
#include "api/stats.h"
#include "graph/builder.h"
#include "runtime/executable.h"
#include "tests/core/hip_double/hip_double.h"
#include "tests/core/scratch.h"

namespace braze {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr DLDevice kSecondGpu{kDLROCM, 1};
constexpr DLDevice kHost{kDLCPU, 0};

/// Two kernels with a temporary between them, and a check in the first.
Graph checked_graph() {
  Builder builder;
  const Expr size = builder.symbol(100);
  const Value x = builder.input({DType::F32, {size, size}}, {size, 1});
  builder.require(builder.pointwise(Op::Eq, {x, x}), ErrorKind::Index, "a planted fault");
  builder.output(builder.matmul(builder.pointwise(Op::Exp, {x}), x), {size, 1});
  return std::move(builder).finish();
}

class GpuDriver : public testing::Test, public Host {
 protected:
  GpuDriver() { hip = {}; }

  std::shared_ptr<const Executable> compiled(DLDevice memory,
                                             std::map<std::string, std::string> options = {}) {
    static const ScratchFolder cache;
    options["cache_dir"] = cache.path();
    last = compile(checked_graph(), parse_options(options), memory);
    hip.calls.clear();
    return last.executable;
  }

  void run(const Executable& executable, DLDevice memory, std::int64_t size = 100) {
    std::array shape{size, size};
    const DLTensor x{&input, memory, 2, to_dlpack(DType::F32), shape.data(), nullptr, 0};
    executable.run({&x, 1}, {&size, 1}, *this, 1);
  }

  /// As the first kernel would, if its check failed.
  static void fail_check(const Executable& executable) { *executable.plan().device->status() = 1; }

  void* allocate_output(int /*index*/, const Layout& /*layout*/) override { return &output; }
  void* stream() override { return &own_stream; }
  std::byte* allocate_on_device(std::int64_t bytes) override {
    device_bytes += bytes;
    return &arena;
  }
  void call(const Call& /*call*/) override {}
  DLTensor result(int /*id*/, int /*index*/, const Layout& /*layout*/) override { return {}; }
  void release(int /*id*/, int /*index*/) override {}

  HipDouble& hip = hip_double();
  Compiled last;
  // No kernel runs, so addresses are all that these need.
  float input = 0, output = 0;
  std::byte arena{};
  int own_stream = 0;
  std::int64_t device_bytes = 0;
};

TEST_F(GpuDriver, ACallOnlyLaunchesOnTheHostsStreamAndMemory) {
  const auto executable = compiled(kSecondGpu);
  std::vector<void*> first_arguments;
  hip.on_launch = [&](const auto& launch) {
    first_arguments.push_back(*static_cast<void**>(launch.arguments[0]));
  };
  run(*executable, kSecondGpu);
  // Anything else would not be allowed while a HIP graph is captured.
  EXPECT_THAT(hip.calls, ElementsAre("hipModuleLaunchKernel", "hipModuleLaunchKernel"));
  EXPECT_THAT(first_arguments, ElementsAre(&input, &arena));
  EXPECT_GE(device_bytes, 100 * 100 * 4);
  for (const HipDouble::Launch& launch : hip.launches) {
    EXPECT_EQ(launch.stream, &own_stream);
    EXPECT_EQ(launch.device, 1);
  }
  EXPECT_EQ(hip.device, 0);
  EXPECT_THAT(last.kernels[1].schedule, HasSubstr("VGPRs"));
}

TEST_F(GpuDriver, GridsStayWithinHipsLimits) {
  const auto executable = compiled(kSecondGpu);
  run(*executable, kSecondGpu, 0);
  EXPECT_THAT(hip.launches, testing::IsEmpty());
  run(*executable, kSecondGpu, 200000);
  EXPECT_THAT(hip.launches, testing::SizeIs(2));
}

TEST_F(GpuDriver, AFaultIsRaisedOnceByTheNextCall) {
  const auto executable = compiled(kSecondGpu);
  run(*executable, kSecondGpu);
  fail_check(*executable);
  hip.calls.clear();
  EXPECT_THAT(
      [&] { run(*executable, kSecondGpu); },
      ThrowsMessage<Error>(HasSubstr("an earlier call failed on the GPU: a planted fault")));
  EXPECT_THAT(hip.calls, ElementsAre("hipStreamSynchronize"));
  EXPECT_NO_THROW(run(*executable, kSecondGpu));
}

TEST_F(GpuDriver, VerifyWaitsAndRaisesAtOnce) {
  const auto executable = compiled(kSecondGpu, {{"verify", "true"}});
  run(*executable, kSecondGpu);
  EXPECT_EQ(hip.calls.back(), "hipStreamSynchronize");
  hip.on_launch = [&](const auto&) { fail_check(*executable); };
  EXPECT_THAT([&] { run(*executable, kSecondGpu); },
              ThrowsMessage<Error>(testing::StartsWith("a planted fault")));
}

TEST_F(GpuDriver, AnApuUsesHostTensorsWhereTheyAre) {
  EXPECT_THAT([&] { compiled(kHost, {{"target", "hip"}}); },
              ThrowsMessage<Error>(HasSubstr("HSA_XNACK=1")));
  hip.reaches_host_memory = true;
  hip.architecture = "gfx942:sramecc+:xnack+";
  const auto executable = compiled(kHost, {{"target", "hip"}});
  void* first_argument = nullptr;
  hip.on_launch = [&](const auto& launch) {
    if (first_argument == nullptr) first_argument = *static_cast<void**>(launch.arguments[0]);
  };
  run(*executable, kHost);
  EXPECT_EQ(first_argument, &input);
  EXPECT_EQ(device_bytes, 0);
  EXPECT_THAT(hip.calls, ElementsAre("hipModuleLaunchKernel", "hipModuleLaunchKernel",
                                     "hipStreamSynchronize"));
}

TEST_F(GpuDriver, TensorsOnAnotherDeviceAreRefused) {
  const auto executable = compiled(kSecondGpu);
  EXPECT_THROW(run(*executable, kHost), InputMismatch);
  EXPECT_THROW(run(*executable, {kDLROCM, 0}), InputMismatch);
  EXPECT_THAT([&] { compiled(kSecondGpu, {{"target", "hip-emu"}}); },
              ThrowsMessage<Error>(HasSubstr("the tensors are on a GPU")));
}

TEST_F(GpuDriver, AFailedLaunchIsAnErrorThatDoesNotLinger) {
  const auto executable = compiled(kSecondGpu);
  hip.failures["hipModuleLaunchKernel"] = 719;
  EXPECT_THAT([&] { run(*executable, kSecondGpu); },
              ThrowsMessage<Error>(testing::MatchesRegex(
                  "HIP cannot launch kernel_0 .*a planted error .error 719.")));
  EXPECT_EQ(hip.last_error, 0);
  EXPECT_EQ(hip.device, 0);
  hip.failures.clear();
  EXPECT_NO_THROW(run(*executable, kSecondGpu));
}

TEST_F(GpuDriver, EachFailureToCompileNamesItsCause) {
  const auto expect = [&](const char* words, DLDevice memory, const std::string& target) {
    EXPECT_THAT([&] { compiled(memory, {{"target", target}}); },
                ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect("the target is gfx1100, but GPU 1 is a gfx942", kSecondGpu, "hip:gfx1100");
  expect("describe GPU 7", {kDLROCM, 7}, "auto");
  hip.failures["hipModuleLoadData"] = 209;
  expect("load a code object", {kDLROCM, 0}, "auto");
  hip.architecture = "gfx803";
  expect("unknown GPU architecture \"gfx803\"; braze knows", kSecondGpu, "auto");
  hip.failures["hipGetDevice"] = 100;
  expect("HIP cannot find a GPU", kHost, "hip");
}

TEST_F(GpuDriver, CodeObjectsAreCachedByArchitectureAndFeatures) {
  const auto compiles = [&](const char* architecture) {
    hip.architecture = architecture;
    const std::int64_t before = stats().kernels_compiled;
    compiled(kSecondGpu);
    return stats().kernels_compiled - before;
  };
  EXPECT_EQ(compiles("gfx90a:xnack-"), 2);
  EXPECT_EQ(compiles("gfx90a:xnack+"), 2);
  EXPECT_EQ(compiles("gfx90a:xnack-"), 0);
}

}  // namespace
}  // namespace braze
