// Executables for a GPU, compiled by the real hiprtc and NVRTC, and run against doubles of
// libamdhip64 and libcuda.
#include <gmock/gmock.h>

#include "api/compiler/compile.h"
#include "api/compiler/stats.h"
#include "graph/ir/builder.h"
#include "runtime/executable.h"
#include "tests/core/gpu_double/gpu_double.h"
#include "tests/core/scratch.h"

namespace braze::api {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

constexpr DLDevice kHost{kDLCPU, 0};

struct Vendor {
  std::string target;
  DLDeviceType memory;
  std::string architecture, other_architecture;
};

Value square_input(Builder& builder) {
  const Expr size = builder.symbol(100);
  return builder.input({DType::F32, {size, size}}, {size, 1});
}

void plant_check(Value x) {
  x.builder->require(x.builder->pointwise(Op::Eq, {x, x}), ErrorKind::Index, "a planted fault");
}

/// Two kernels with a temporary between them.
Graph two_kernels(bool is_checked = false) {
  Builder builder;
  const Value x = square_input(builder);
  if (is_checked) plant_check(x);
  builder.output(builder.matmul(builder.pointwise(Op::Exp, {x}), x), {x.size(0), 1});
  return std::move(builder).finish();
}

class GpuDriver : public testing::TestWithParam<Vendor>, public Host {
 protected:
  GpuDriver() { gpu = {}; }

  void build(Graph graph, std::map<std::string, std::string> options = {}) {
    static const ScratchFolder cache;
    options["cache_dir"] = cache.path();
    last = compile(std::move(graph), parse_options(options), memory);
    gpu.calls.clear();
    gpu.launches.clear();
  }

  const FrozenValues* kept = nullptr;
  const FrozenValues* frozen_values(std::span<const DLTensor> /*inputs*/) override { return kept; }

  void run(std::int64_t size = 100, int offset = 0, const FrozenValues* frozen = nullptr) {
    kept = frozen;
    std::array shape{size, size};
    const DLTensor x{&input[offset], memory, 2, to_dlpack(DType::F32), shape.data(), nullptr, 0};
    const Executable& executable = *last.executable;
    executable.run({&x, 1}, std::span(&size, executable.plan().symbol_count), *this, 1);
    std::erase(gpu.calls, "allocate pinned");  // Only the process's first call has one.
  }

  /// The argument `status` of the first kernel, which has the check.
  [[nodiscard]] std::int32_t* status_in(const GpuDouble::Launch& launch) const {
    const std::string& source = last.kernels[0].source;
    const auto position = std::ranges::count(source.substr(0, source.find("status")), ',');
    return *static_cast<std::int32_t**>(launch.arguments[position]);
  }

  void fail_the_check() {
    gpu.on_launch = [this](const auto& launch) {
      if (launch.kernel == "kernel_0") *status_in(launch) = 1;
    };
  }

  void* allocate_output(int /*index*/, const Layout& /*layout*/) override { return &output; }
  void* stream() override { return &own_stream; }
  std::byte* allocate_on_device(std::int64_t bytes) override {
    device_bytes += bytes;
    return &arena;
  }
  void call(const Call& /*call*/) override {}
  DLTensor result(int /*id*/, int /*index*/, const Layout& /*layout*/) override { return {}; }
  void release(int /*id*/, int /*index*/) override {}

  GpuDouble& gpu = gpu_double();
  const Vendor& vendor = GetParam();
  DLDevice memory{vendor.memory, 1};
  Compiled last;
  // No kernel runs, so addresses are all that these need.
  alignas(16) std::array<float, 2> input = {};
  alignas(16) float output = 0;
  alignas(16) std::byte arena{};
  int own_stream = 0;
  std::int64_t device_bytes = 0;
};

INSTANTIATE_TEST_SUITE_P(Both, GpuDriver,
                         testing::Values(Vendor{"hip", kDLROCM, "gfx942", "gfx1100"},
                                         Vendor{"cuda", kDLCUDA, "sm_90", "sm_80"}),
                         [](const auto& info) { return info.param.target; });

TEST_P(GpuDriver, ACallOnlyLaunchesOnTheHostsStreamAndMemory) {
  // A new thread has no CUDA context.
  const int before = gpu.device = vendor.target == "cuda" ? -1 : 0;
  build(two_kernels());
  std::vector<void*> first_arguments;
  gpu.on_launch = [&](const auto& launch) {
    const std::string& source = last.kernels[first_arguments.size()].source;
    const auto position = std::ranges::count(source.substr(0, source.find('*')), ',');
    first_arguments.push_back(*static_cast<void**>(launch.arguments[position]));
  };
  run();
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "launch"));
  EXPECT_THAT(first_arguments, ElementsAre(&input, &arena));
  EXPECT_GE(device_bytes, 100 * 100 * 4);
  for (const GpuDouble::Launch& launch : gpu.launches) {
    EXPECT_EQ(launch.stream, &own_stream);
    EXPECT_EQ(launch.device, 1);
  }
  EXPECT_EQ(gpu.device, before);
  EXPECT_THAT(last.kernels[1].schedule, HasSubstr("registers, 0 spilled"));
}

TEST_P(GpuDriver, GridsStayWithinTheLimits) {
  build(two_kernels());
  run(0);
  EXPECT_THAT(gpu.launches, testing::IsEmpty());
  run(200000);
  EXPECT_THAT(gpu.launches, testing::SizeIs(2));
}

TEST_P(GpuDriver, ACallRaisesItsOwnFaultAndWaitsOnlyForItsChecks) {
  build(two_kernels(true));
  run();
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "record event", "launch", "wait for event"));
  fail_the_check();
  EXPECT_THAT([&] { run(); }, ThrowsMessage<Error>(testing::StrEq("a planted fault")));
  gpu.on_launch = nullptr;
  EXPECT_NO_THROW(run());
}

TEST_P(GpuDriver, NoInputChangesBeforeTheChecksHavePassed) {
  Builder builder;
  const Value x = square_input(builder);
  plant_check(x);
  builder.update(x, builder.pointwise(Op::Exp, {x}));
  build(std::move(builder).finish());
  run();
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "record event", "wait for event", "launch"));
  gpu.launches.clear();
  fail_the_check();
  EXPECT_THROW(run(), Error);
  EXPECT_THAT(gpu.launches, testing::SizeIs(1));
}

TEST_P(GpuDriver, ChecksOfInputsComeBeforeOtherWork) {
  Builder builder;
  const Value x = square_input(builder);
  builder.output(builder.matmul(x, x), {x.size(0), 1});
  plant_check(x);
  build(std::move(builder).finish());
  run();
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "record event", "launch", "wait for event"));
}

TEST_P(GpuDriver, ACapturedCallWaitsForNothingAndItsChecksStopTheGpu) {
  build(two_kernels(true));
  gpu.is_capturing = true;
  gpu.on_launch = [&](const auto& launch) {
    EXPECT_TRUE(launch.kernel != "kernel_0" || status_in(launch) == nullptr);
  };
  run();
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "launch"));
}

TEST_P(GpuDriver, VerifyWaitsForAllKernels) {
  build(two_kernels(), {{"verify", "true"}});
  run();
  EXPECT_EQ(gpu.calls.back(), "wait for stream");
}

TEST_P(GpuDriver, HostTensorsAreUsedWhereTheyAreIfTheGpuReachesThem) {
  memory = kHost;
  EXPECT_THAT([&] { build(two_kernels(), {{"target", vendor.target}}); },
              ThrowsMessage<Error>(HasSubstr("cannot reach")));
  gpu.reaches_host_memory = true;
  build(two_kernels(), {{"target", vendor.target}});
  void* first_argument = nullptr;
  gpu.on_launch = [&](const auto& launch) {
    if (first_argument == nullptr) first_argument = *static_cast<void**>(launch.arguments[0]);
  };
  run();
  EXPECT_EQ(first_argument, &input);
  EXPECT_EQ(device_bytes, 0);
  EXPECT_THAT(gpu.calls, Contains("launch").Times(2));
  EXPECT_EQ(gpu.calls.back(), "wait for stream");
}

TEST_P(GpuDriver, TensorsOnAnotherDeviceAreRefused) {
  for (const char* target : {"cpu", "hip-emu", vendor.target == "hip" ? "cuda" : "hip"}) {
    EXPECT_THAT([&] { build(two_kernels(), {{"target", target}}); },
                ThrowsMessage<Error>(HasSubstr("needs the target " + vendor.target)));
  }
  build(two_kernels());
  for (const DLDevice other : {kHost, DLDevice{vendor.memory, 0}}) {
    memory = other;
    EXPECT_THAT([&] { run(); }, ThrowsMessage<Error>(HasSubstr("was compiled as")));
  }
}

TEST_P(GpuDriver, AFailedLaunchIsAnErrorThatDoesNotLinger) {
  build(two_kernels());
  gpu.failures["launch"] = 719;
  EXPECT_THAT([&] { run(); },
              ThrowsMessage<Error>(testing::MatchesRegex(
                  "(HIP|CUDA) cannot launch kernel_0 .*a planted error .error 719.")));
  EXPECT_EQ(gpu.last_error, 0);
  EXPECT_EQ(gpu.device, 0);
  gpu.failures.clear();
  EXPECT_NO_THROW(run());
}

TEST_P(GpuDriver, EachFailureToCompileNamesItsCause) {
  const auto expect = [&](const std::string& words, const std::string& target = "auto") {
    EXPECT_THAT([&] { build(two_kernels(), {{"target", target}}); },
                ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect(fmt::format("the target is {}, but GPU 1 is a {}", vendor.other_architecture,
                     vendor.architecture),
         vendor.target + ":" + vendor.other_architecture);
  memory.device_id = 7;
  expect("describe GPU 7");
  memory.device_id = 0;
  gpu.architecture = vendor.other_architecture;
  gpu.failures["load"] = 209;
  expect("load a module");
  memory = kHost;
  gpu.failures["find GPU"] = 100;
  expect("cannot find a GPU", vendor.target);
}

TEST_P(GpuDriver, CodeIsCachedByArchitectureAndFeatures) {
  const auto compiles = [&](const char* architecture) {
    gpu.architecture = architecture;
    const std::int64_t before = stats().kernels_compiled;
    build(two_kernels());
    return stats().kernels_compiled - before;
  };
  const bool is_hip = vendor.target == "hip";
  EXPECT_EQ(compiles(is_hip ? "gfx90a:xnack-" : "sm_86"), 2);
  EXPECT_EQ(compiles(is_hip ? "gfx90a:xnack+" : "sm_89"), 2);
  EXPECT_EQ(compiles(is_hip ? "gfx90a:xnack-" : "sm_86"), 0);
}

TEST_P(GpuDriver, AnArchitectureThatIsNotListedGetsThePortableKernels) {
  gpu.architecture = vendor.target == "hip" ? "gfx1036" : "sm_75";
  build(two_kernels());
  run();
  EXPECT_THAT(last.kernels[1].schedule, HasSubstr("on FMA"));
  EXPECT_THAT(gpu.launches, testing::SizeIs(2));
}

TEST_P(GpuDriver, SplitKFollowsTheDevicesComputeUnits) {
  for (const int compute_units : {4, 12}) {
    gpu.compute_units = compute_units;
    Builder builder;
    const Value x = builder.reshape(builder.input({DType::F32, {100, 100}}, {100, 1}), {5, 2000});
    builder.output(builder.matmul(x, builder.permute(x, std::array{1, 0})), {5, 1});
    build(std::move(builder).finish());
    run();
    ASSERT_THAT(gpu.launches, testing::SizeIs(2));
    EXPECT_EQ(gpu.launches[0].blocks, compute_units == 4 ? 8 : 13);
  }
}

TEST_P(GpuDriver, RowsStayInLdsAsFarAsTheDeviceHasIt) {
  for (const int lds_bytes : {65536, 163840}) {
    gpu.block_lds_bytes = lds_bytes;
    gpu.compute_units = 8;
    memory.device_id = lds_bytes == 65536 ? 0 : 1;  // A module belongs to one GPU.
    Builder builder;
    const Value x = builder.pointwise(Op::Exp, {square_input(builder)});
    builder.output(builder.pointwise(Op::Div, {x, builder.reduce(Op::Add, x, {1}, true)}),
                   {x.size(0), 1});
    Graph graph = std::move(builder).finish();
    graph.hints = {15000};
    build(std::move(graph));
    run(15000);
    EXPECT_EQ(gpu.launches.at(0).lds_bytes >= 60000, lds_bytes > 65536);
  }
}

TEST_P(GpuDriver, OnlyNvidiaNeedsAnotherKernelForAnUnalignedTensor) {
  build(two_kernels());
  run(100, 1);
  EXPECT_THAT(gpu.calls, Contains("load").Times(vendor.target == "cuda" ? 2 : 0));
  gpu.calls.clear();
  run(100, 1);
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "launch"));
}

TEST_P(GpuDriver, FrozenValuesLiveOnTheGpuAndAreMadeOnce) {
  Builder builder;
  const Value weight =
      builder.pointwise(Op::Exp, {builder.input({DType::F32, {100, 100}}, {100, 1}, true)});
  builder.output(builder.broadcast(weight, {builder.symbol(100), 100, 100}), {10000, 100, 1});
  build(std::move(builder).finish());
  {
    FrozenValues values;
    const Layout layout = row_major(DType::F32, {100, 100});
    const DLTensor x = view_of(layout, &input, memory);
    last.executable->freezer().refresh(values, {&x, 1}, {}, 1, &own_stream);
    EXPECT_THAT(gpu.calls, ElementsAre("allocate", "launch", "wait for stream"));
    EXPECT_EQ(gpu.launches.at(0).stream, &own_stream);
    gpu.calls.clear();
    run(100, 0, &values);
    EXPECT_THAT(gpu.calls, ElementsAre("launch"));
  }
  EXPECT_THAT(gpu.calls, ElementsAre("launch", "wait for GPU", "free"));
}

TEST_P(GpuDriver, AutotuneTimesCandidatesOnce) {
  const ScratchFolder cache;
  const Options options = parse_options({{"autotune", "true"}, {"cache_dir", cache.path()}});
  const Compiled timed = compile(two_kernels(), options, memory);
  EXPECT_THAT(timed.kernels[1].schedule, HasSubstr("when timed, the slowest of 6"));
  EXPECT_EQ(std::ranges::count(gpu.calls, "allocate"), std::ranges::count(gpu.calls, "free"));
  gpu.calls.clear();
  EXPECT_EQ(compile(two_kernels(), options, memory).kernels[1].schedule, timed.kernels[1].schedule);
  EXPECT_THAT(gpu.calls, Not(Contains("launch")));
}

}  // namespace
}  // namespace braze::api
