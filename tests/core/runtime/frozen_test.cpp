#include <utility>

#include "tests/core/runtime/test_plan.h"

namespace braze::runtime {
namespace {

/// Input 0 is flipped twice and input 1 once, and only the last result of each is kept.
class Freezing : public testing::Test {
 protected:
  Freezing() {
    const BufferId first = plan.buffer(Buffer::Kind::Input, 3, 0);
    const BufferId second = plan.buffer(Buffer::Kind::Input, 3, 1);
    const BufferId passing = plan.buffer(Buffer::Kind::Frozen, 3);
    kept = {plan.buffer(Buffer::Kind::Frozen, 3), plan.buffer(Buffer::Kind::Frozen, 3)};
    steps = {plan.add_flip(first, passing, kLarge), plan.add_flip(passing, kept[0], kSmall),
             plan.add_flip(second, kept[1], kSmall)};
    plan.frozen_steps = std::exchange(plan.steps, {});
    plan.add(1, {}, [](const Frame&, std::int64_t, std::byte*) {}, kept);
    plan.lifetimes = lifetimes_in(plan.steps, plan.buffers);
  }

  /// Returns what is kept.
  std::vector<Numbers> refresh(const std::vector<int>& changed) {
    const Freezer freezer(plan);
    std::vector views{View(inputs[0]), View(inputs[1])};
    freezer.refresh(values, std::vector{views[0].tensor(), views[1].tensor()}, changed, 3);
    std::vector<void*> buffers(plan.buffers.size());
    freezer.place(values, buffers);
    const auto read = [&](BufferId id) {
      const std::int64_t* first = numbers({buffers.data()}, id);
      return Numbers(first, first + 3);
    };
    return {read(kept[0]), read(kept[1])};
  }

  [[nodiscard]] Numbers runs() const { return {*steps[0].binds, *steps[1].binds, *steps[2].binds}; }

  TestPlan plan{0};
  std::vector<BufferId> kept;
  std::vector<TestStep> steps;
  std::vector<Numbers> inputs{{1, 2, 3}, {10, 20, 30}};
  FrozenValues values;
};

TEST_F(Freezing, OnlyWhatFollowsFromAChangeRunsAgain) {
  EXPECT_EQ(refresh({}), (std::vector<Numbers>{{3, 4, 5}, {31, 21, 11}}));
  inputs[0][0] = 100;
  EXPECT_EQ(refresh({0}), (std::vector<Numbers>{{102, 4, 5}, {31, 21, 11}}));
  EXPECT_EQ(runs(), (Numbers{2, 2, 1}));
  inputs[1][0] = 0;
  EXPECT_EQ(refresh({1}), (std::vector<Numbers>{{102, 4, 5}, {31, 21, 1}}));
  EXPECT_EQ(runs(), (Numbers{2, 2, 2}));
}

TEST_F(Freezing, AnInputOfAnotherShapeIsRefusedBeforeAnythingRuns) {
  inputs[1].pop_back();
  EXPECT_THROW(refresh({}), Error);
  EXPECT_EQ(runs(), (Numbers{0, 0, 0}));
}

}  // namespace
}  // namespace braze::runtime
