#include "runtime/team.h"

#include <gmock/gmock.h>
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <thread>

#include "runtime/phase.h"
#include "runtime/step.h"
#include "tests/core/runtime/test_plan.h"

namespace braze::runtime {
namespace {

const Numbers kMixedWork = {kSmall, kLarge, kLarge, kSmall, kSmall, 20000, kLarge, kSmall};

class Team : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Threads, Team, testing::Values(1, 3, 16));

TEST_P(Team, EachStepSeesAllOfTheOneBefore) {
  const Executable executable(flips(kMixedWork));
  for (const int size : {0, 1, 2, 15, 17, 1000, 17}) {
    EXPECT_EQ(TestHost().run(executable, counting(size), GetParam()), counting(size, 8));
  }
}

TEST_P(Team, ThreadsGetContiguousRangesAndScratchAPageApart) {
  TestPlan plan = flips({kSmall});
  std::vector<std::byte*> scratches(100);
  plan.add(100, {.cycles = kLarge, .scratch_bytes = 100, .needs_long_ranges = true},
           [&](const Frame&, std::int64_t unit, std::byte* scratch) { scratches[unit] = scratch; });
  TestHost().run(Executable(plan), counting(1), GetParam());
  scratches.erase(std::ranges::unique(scratches).begin(), scratches.end());
  ASSERT_EQ(std::ssize(scratches), GetParam());
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(scratches[0]) % 64, 0U);
  for (int k = 1; k < GetParam(); ++k) EXPECT_EQ(scratches[k] - scratches[k - 1], 128 + 4096);
}

TEST_P(Team, StepsSideBySideDoEachUnitOnceAndInOrder) {
  const Numbers sizes = {500, 7, 0, 500};
  std::vector<Numbers> counts;
  std::vector<Step> steps;
  for (const std::int64_t size : sizes) {
    const Body count = [&counts, k = counts.size()](const Frame&, std::int64_t unit, std::byte*) {
      counts[k][unit] += 1 + (k == 3 ? counts[0][unit] : 0);
    };
    counts.emplace_back(size);
    steps.push_back(TestStep{size, {.cycles = kLarge}, count});
  }
  TestPlan plan = flips({kSmall});
  plan.add({"siblings", side_by_side(steps), {}, {}});
  TestHost().run(Executable(plan), counting(1), GetParam());
  EXPECT_EQ(counts, (std::vector{Numbers(500, 1), Numbers(7, 1), Numbers(), Numbers(500, 2)}));
}

/// Its weights are named by their length, and it notes which ones it was told to fetch.
BoundStep streaming_step(std::int64_t name, Numbers& fetched) {
  BoundStep step{
      {}, [&fetched](const Frame& frame, auto...) { fetched.push_back(frame.upcoming.length); }};
  if (name > 0) step.first_weights = [name](auto...) { return MemoryRuns{nullptr, 1, name, name}; };
  return step;
}

TEST_P(Team, AStepIsToldTheWeightsThatItsThreadNeedsNext) {
  Numbers fetched;
  const auto streaming = [&](std::int64_t name) -> Step {
    return [&fetched, name](std::span<const std::int64_t> /*symbols*/, int /*threads*/) {
      return streaming_step(name, fetched);
    };
  };
  std::vector<Task> tasks;
  for (const auto& step :
       {streaming(1), streaming(0), side_by_side(std::vector<Step>{streaming(2), streaming(3)}),
        streaming(4)}) {
    tasks.emplace_back(step({}, GetParam()), 0, GetParam());
  }
  std::int32_t status = 0;
  run_tasks(tasks, GetParam(), {.status = &status}, nullptr);
  EXPECT_EQ(fetched, (Numbers{2, 0, 3, 4, 0}));
}

TEST_P(Team, BalancedStepsDoEachUnitOnce) {
  constexpr int kUnits = 1003;
  constexpr int kSteps = 5;
  TestPlan plan = flips({kSmall});
  std::vector<std::atomic<int>> visits(kUnits);
  for (int step = 0; step < kSteps; ++step) {
    plan.add(kUnits, {.cycles = step == 2 ? kSmall : std::int64_t{1} << 30},
             [&](const Frame&, std::int64_t unit, std::byte*) { ++visits[unit]; });
  }
  TestHost().run(Executable(plan), counting(1), GetParam());
  for (const std::atomic<int>& count : visits) EXPECT_EQ(count, kSteps);
}

TEST(TwoThreads, OthersTakeTheEndOfAStalledThreadsShare) {
  TestPlan plan = flips({kSmall});
  std::atomic<bool> end_is_done = false;
  plan.add(64, {.cycles = std::int64_t{1} << 30}, [&](const Frame&, std::int64_t unit, std::byte*) {
    if (unit == 31) {
      end_is_done = true;
      end_is_done.notify_all();
    }
    if (unit == 0 && omp_get_num_threads() == 2) end_is_done.wait(false);
  });
  TestHost().run(Executable(plan), counting(1), 2);
  EXPECT_TRUE(end_is_done);
}

TEST_P(Team, AFaultStopsLaterStepsAndOnlyThatCall) {
  for (const std::int64_t cycles : {kSmall, kLarge}) {
    TestPlan plan = flips({cycles, cycles});
    plan.faults = {{ErrorKind::Runtime, "unused"}, {ErrorKind::Index, "negative"}};
    std::atomic<int> later = 0;
    plan.add(Expr::symbol(0), {.cycles = cycles},
             [](const Frame& frame, std::int64_t k, std::byte*) {
               if (numbers(frame, 0)[k] < 0) std::atomic_ref(*frame.status).store(2);
             });
    plan.add(32, {.cycles = cycles}, [&](const Frame&, std::int64_t, std::byte*) { ++later; });
    const Executable executable(plan);
    for (int bad = 0; bad < 40; bad += 3) {
      Numbers input = counting(40);
      input[bad] = -1;
      const Error error = error_of([&] { TestHost().run(executable, input, GetParam()); });
      EXPECT_EQ(error.kind(), ErrorKind::Index);
      EXPECT_STREQ(error.what(), "negative");
    }
    EXPECT_EQ(later, 0);
    EXPECT_EQ(TestHost().run(executable, counting(40), GetParam()), counting(40, 2));
    EXPECT_EQ(later, 32);
  }
}

TEST_P(Team, CallsMayOverlap) {
  const Executable executable(flips(kMixedWork));
  std::vector<std::jthread> callers(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int size = 1; size < 80; size += GetParam()) {
        EXPECT_EQ(TestHost().run(executable, counting(size, caller), GetParam()),
                  counting(size, caller + 8));
      }
    });
  }
}

TEST_P(Team, WorksWithFewerThreadsThanItAsksFor) {
  const Executable executable(flips(kMixedWork));
#pragma omp parallel num_threads(2)
  EXPECT_EQ(TestHost().run(executable, counting(99), GetParam()), counting(99, 8));
}

TEST_P(Team, WorkersFollowTheCallersDenormalMode) {
  TestPlan plan = flips({kSmall});
  std::atomic<int> flushing = 0;
  plan.add(16, {.cycles = kLarge}, [&](const Frame&, std::int64_t, std::byte*) {
    flushing += _MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_ON;
  });
  const Executable executable(plan);
  for (const int mode : {_MM_FLUSH_ZERO_OFF, _MM_FLUSH_ZERO_ON, _MM_FLUSH_ZERO_OFF}) {
    _MM_SET_FLUSH_ZERO_MODE(mode);
    flushing = 0;
    TestHost().run(executable, counting(1), GetParam());
    EXPECT_EQ(flushing, mode == _MM_FLUSH_ZERO_ON ? 16 : 0);
  }
}

/// The number of tasks and of threads in each segment, on a machine with 64 threads.
std::vector<std::pair<int, int>> segments_of(const Plan& plan) {
  const BoundPhase bound = bind_phase(plan, split_into_phases(plan)[0], Numbers{1000}, 64, 0);
  std::vector<std::pair<int, int>> shapes;
  shapes.reserve(bound.segments.size());
  for (const auto& segment : bound.segments)
    shapes.emplace_back(segment.tasks.size(), segment.team);
  return shapes;
}

TEST(Regions, CoverOnlyTheWorkThatRepaysThem) {
  using testing::ElementsAre;
  using testing::Pair;
  EXPECT_THAT(segments_of(flips({kSmall, kSmall})), ElementsAre(Pair(2, 1)));
  EXPECT_THAT(segments_of(flips({40000})), ElementsAre(Pair(1, 4)));
  EXPECT_THAT(segments_of(flips(kMixedWork)), ElementsAre(Pair(1, 1), Pair(6, 64), Pair(1, 1)));
  TestPlan plan = flips({kLarge, kSmall});
  plan.add(1, {.cycles = kLarge, .self_threaded = true}, nullptr);
  plan.add(64, {.cycles = kLarge}, nullptr);
  EXPECT_THAT(segments_of(plan), ElementsAre(Pair(1, 64), Pair(2, 1), Pair(1, 64)));
}

TEST(Fork, AChildCanRunWhileTheParentIsBusy) {
  const Executable executable(flips(kMixedWork));
  const Numbers input = counting(9);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) TestHost().run(executable, input);
  });
  for (int k = 0; k < 10; ++k) {
    const pid_t child = fork();
    if (child == 0) _exit(TestHost().run(executable, input) == counting(9, 8) ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace braze::runtime
