#include <gmock/gmock.h>

#include "runtime/phase.h"
#include "tests/core/runtime/test_plan.h"

namespace braze::runtime {
namespace {

using Kind = Buffer::Kind;
using testing::ElementsAre;
using testing::HasSubstr;

const Expr kSize = Expr::symbol(0);

TEST(Tensor, EveryDtypeCrossesDlpack) {
  for (int k = 0; k <= static_cast<int>(DType::F64); ++k) {
    const auto dtype = static_cast<DType>(k);
    EXPECT_EQ(from_dlpack(to_dlpack(dtype)), dtype);
    EXPECT_EQ(to_dlpack(dtype).bits, 8 * byte_size(dtype));
  }
  EXPECT_FALSE(from_dlpack({kDLComplex, 64, 1}));
}

TEST(Tensor, StridesMatterOnlyWhereTheyAreUsed) {
  float data = 0;
  const auto fits = [&](Numbers sizes, Numbers strides, const Numbers& wanted) {
    const DLTensor tensor{&data,        {kDLCPU, 0},    2, to_dlpack(DType::F32),
                          sizes.data(), strides.data(), 0};
    return conforms(tensor, {DType::F32, sizes, wanted});
  };
  EXPECT_TRUE(fits({2, 3}, {3, 1}, {3, 1}));
  EXPECT_FALSE(fits({2, 3}, {1, 2}, {3, 1}));
  EXPECT_TRUE(fits({1, 3}, {99, 1}, {3, 1}));
  EXPECT_TRUE(fits({0, 3}, {5, 5}, {3, 1}));
  EXPECT_TRUE(fits({2, 3}, {}, {3, 1}));
  EXPECT_FALSE(fits({2, 3}, {}, {1, 2}));
}

TEST(Executable, NamesAMismatchedInputBeforeDoingAnything) {
  const Executable executable(flips({kSmall, kSmall}));
  Numbers values = counting(8);
  View view(values);
  view.size = 4;
  view.stride = 2;
  const DLTensor tensor = view.tensor();
  TestHost host;
  try {
    executable.run({&tensor, 1}, Numbers{4}, host, 1);
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(),
                 "input 0 is i64[4] with strides [2], but was compiled as i64[4] with strides [1]");
  }
  EXPECT_TRUE(host.events.empty());
  EXPECT_FALSE(executable.updates_input(0));
  EXPECT_EQ(error_of([&] { executable.run({}, Numbers{4}, host, 1); }).kind(),
            ErrorKind::InvalidArgument);
}

struct FreeingHost : TestHost {
  [[nodiscard]] bool frees_inputs() const override { return true; }
  void free_inputs(std::span<const int> indices) override {
    for (const int index : indices) events.push_back("free " + std::to_string(index));
  }
};

TEST(Executable, FreesALargeInputBeforeItAllocatesALateOutput) {
  const Executable executable(flips({kLarge, kLarge, kLarge, kLarge}));
  FreeingHost large;
  EXPECT_EQ(large.run(executable, counting(1 << 17), 3), counting(1 << 17, 4));
  EXPECT_THAT(large.events, ElementsAre("begin", "free 0", "output 0", "end"));
  FreeingHost small;
  EXPECT_EQ(small.run(executable, counting(9), 3), counting(9, 4));
  EXPECT_THAT(small.events, ElementsAre("begin", "output 0", "end"));
}

TEST(Executable, BindsOnceForEachSizeAndForgetsTheOldest) {
  TestPlan plan;
  const BufferId input = plan.buffer(Kind::Input, kSize);
  const TestStep& step = plan.add_flip(input, plan.buffer(Kind::Output, kSize), kSmall);
  const Executable executable(plan);
  for (const int size : {3, 4, 3, 4}) TestHost().run(executable, counting(size));
  EXPECT_EQ(*step.binds, 2);
  TestHost().run(executable, counting(3), 2);
  EXPECT_EQ(*step.binds, 3);
  for (std::size_t k = 0; k < BindingCache::kCapacity; ++k) {
    TestHost().run(executable, counting(10 + k));
    TestHost().run(executable, counting(3));
  }
  EXPECT_EQ(*step.binds, 3 + BindingCache::kCapacity);
  TestHost().run(executable, counting(4));
  EXPECT_EQ(*step.binds, 4 + BindingCache::kCapacity);
}

TEST(Executable, EmptyBuffersHaveAnAddress) {
  TestPlan plan = flips({kSmall, kSmall});
  std::vector<void*> seen;
  plan.add(1, {}, [&](const Frame& frame, std::int64_t, std::byte*) {
    seen.assign(frame.buffers, frame.buffers + 3);
  });
  EXPECT_TRUE(TestHost().run(Executable(plan), {}).empty());
  EXPECT_THAT(seen, ElementsAre(testing::NotNull(), testing::NotNull(), testing::NotNull()));
}

TEST(Executable, HugeBuffersAreOutOfMemory) {
  for (const Expr& size : {kSize * (1LL << 46), kSize * (1LL << 59), kSize * (1LL << 62)}) {
    TestPlan plan = flips({kSmall, kSmall});
    plan.add(0, {}, nullptr, {}, {plan.buffer(Kind::Temporary, size)});
    const Executable executable(plan);
    EXPECT_EQ(error_of([&] { TestHost().run(executable, counting(8)); }).kind(),
              ErrorKind::OutOfMemory);
    EXPECT_TRUE(TestHost().run(executable, {}).empty());
  }
}

TEST(Executable, CanDetectAnOverrun) {
  TestPlan plan = flips({kSmall, kSmall});
  plan.add(kSize + 1, {},
           [](const Frame& frame, std::int64_t k, std::byte*) { numbers(frame, 1)[k] = 0; }, {},
           {1});
  const Executable executable(plan, /*check_overruns=*/true);
  EXPECT_THAT(error_of([&] { TestHost().run(executable, counting(8)); }).what(),
              HasSubstr("past the end"));
  EXPECT_EQ(TestHost().run(Executable(flips({kSmall, kSmall}), true), counting(8)), counting(8, 2));
}

TEST(Executable, AddsUpTheTimeOfEachStep) {
  const Executable executable(flips({kLarge, kSmall}));
  Numbers values = counting(100);
  View view(values);
  const DLTensor tensor = view.tensor();
  TestHost host;
  std::vector<double> seconds = {0, 5};
  executable.run({&tensor, 1}, Numbers{100}, host, 3, seconds);
  EXPECT_EQ(host.outputs[0], counting(100, 2));
  EXPECT_THAT(seconds, ElementsAre(testing::Gt(0), testing::Gt(5)));
}

/// Output 0 is two flips of a host call's result. Output 1 is made from an earlier temporary.
TestPlan plan_with_host_call(bool defines_size) {
  TestPlan plan(2);
  const Expr size = defines_size ? Expr::symbol(1) : kSize;
  const BufferId input = plan.buffer(Kind::Input, kSize);
  const BufferId early = plan.buffer(Kind::Temporary, kSize);
  const BufferId result = plan.buffer(Kind::HostResult, size);
  const BufferId late = plan.buffer(Kind::Temporary, size);
  plan.add_flip(input, early, kLarge);
  plan.add_host_call(input, result, defines_size ? std::vector{1} : std::vector<int>{});
  plan.add_flip(result, late, kLarge);
  plan.add_flip(late, plan.buffer(Kind::Output, size, 0), kLarge);
  plan.add_flip(early, plan.buffer(Kind::Output, kSize, 1), kSmall);
  return plan;
}

TEST(HostCall, DefinesTheSizeOfLaterBuffers) {
  const Executable executable(plan_with_host_call(true));
  for (const int size : {5, 0, 100000, 5}) {
    TestHost host;
    host.function = [&](const Numbers& argument) { return counting(size, argument[1]); };
    EXPECT_EQ(host.run(executable, counting(9), 3), counting(size, 3));
    EXPECT_EQ(host.outputs[1], counting(9, 2));
    EXPECT_THAT(host.events,
                ElementsAre("output 1", "begin", "call", "output 0", "release", "end"));
  }
}

TEST(HostCall, MayRunAnExecutableItself) {
  const Executable outer(plan_with_host_call(false));
  const Executable inner(flips({kLarge, kLarge, kLarge, kLarge}));
  TestHost host;
  host.function = [&](Numbers argument) { return TestHost().run(inner, std::move(argument), 3); };
  EXPECT_EQ(host.run(outer, counting(50), 3), counting(50, 6));
  EXPECT_EQ(host.outputs[1], counting(50, 2));
}

TEST(HostCall, ABadResultOrAnExceptionEndsTheCall) {
  const Executable executable(plan_with_host_call(false));
  TestHost host;
  host.function = [](const Numbers&) { return counting(2); };
  EXPECT_THAT(error_of([&] { host.run(executable, counting(3)); }).what(),
              HasSubstr("result 0 of a host call is i64[2]"));
  host.function = [](const Numbers&) -> Numbers { throw std::domain_error("no"); };
  EXPECT_THROW(host.run(executable, counting(3)), std::domain_error);
  EXPECT_EQ(host.events.back(), "end");
  host.function = std::identity();
  EXPECT_EQ(host.run(executable, counting(3)), counting(3, 2));
}

TEST(HostCall, AResultMayNotAliasAnArgument) {
  struct AliasingHost : TestHost {
    void call(const Call& call) override { argument = call.arguments[0]; }
    DLTensor result(int, int, const Layout&) override { return argument; }
    DLTensor argument{};
  };
  const Executable executable(plan_with_host_call(false));
  EXPECT_THAT(error_of([&] { AliasingHost().run(executable, counting(3)); }).what(),
              HasSubstr("shares memory"));
}

}  // namespace
}  // namespace braze::runtime
