#include "runtime/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <random>

#include "runtime/scratch_pool.h"

namespace braze::runtime {
namespace {

std::vector<ArenaRequest> random_requests(int count, std::mt19937& random) {
  std::vector<ArenaRequest> requests;
  for (int k = 0; k < count; ++k) {
    const int first = static_cast<int>(random() % count);
    const int length = static_cast<int>(random() % (k % 8 == 0 ? 60 : 4));
    const auto bytes = static_cast<std::int64_t>(random() % (1U << (random() % 18)));
    requests.push_back({bytes, {first, first + length}});
  }
  return requests;
}

/// The bytes alive at the busiest step. Checks on the way that none of them overlap.
std::int64_t checked_peak(const std::vector<ArenaRequest>& requests, const Arena& arena) {
  std::map<int, std::vector<std::pair<std::int64_t, std::int64_t>>> alive;
  for (std::size_t k = 0; k < requests.size(); ++k) {
    const auto& [bytes, lifetime] = requests[k];
    EXPECT_EQ(arena.offsets[k] % kCacheLine, 0);
    for (int step = lifetime.first; bytes > 0 && step <= lifetime.last; ++step) {
      alive[step].emplace_back(arena.offsets[k], arena.offsets[k] + bytes);
    }
  }
  std::int64_t peak = 0;
  for (auto& [step, ranges] : alive) {
    std::ranges::sort(ranges);
    std::int64_t used = 0;
    std::int64_t previous_end = 0;
    for (const auto& [begin, end] : ranges) {
      EXPECT_GE(begin, previous_end);
      previous_end = end;
      used += aligned_size(end - begin);
    }
    EXPECT_LE(previous_end, arena.bytes);
    peak = std::max(peak, used);
  }
  return peak;
}

TEST(Arena, LiveBuffersNeverOverlapAndLittleIsWasted) {
  std::mt19937 random(1);
  for (const int count : {1, 2, 5, 20, 50, 100, 300, 10000}) {
    const std::vector<ArenaRequest> requests = random_requests(count, random);
    const Arena arena = plan_arena(requests);
    EXPECT_LE(arena.bytes, 2 * checked_peak(requests, arena)) << count;
  }
}

TEST(Arena, AChainAlternatesBetweenTwoPlaces) {
  std::vector<ArenaRequest> requests(100);
  for (int k = 0; k < 100; ++k) requests[k] = {1000, {k, k + 1}};
  EXPECT_EQ(plan_arena(requests).bytes, 2048);
}

TEST(Arena, ReusesWhatWasFreedLast) {
  const std::vector<ArenaRequest> requests = {
      {64, {0, 0}}, {64, {0, 9}}, {64, {0, 1}}, {64, {0, 9}}, {64, {2, 3}}};
  const Arena arena = plan_arena(requests);
  EXPECT_EQ(arena.offsets[4], arena.offsets[2]);
}

TEST(Arena, RefusesASumThatOverflows) {
  const std::vector<ArenaRequest> requests(300, {std::int64_t{1} << 55, {0, 0}});
  EXPECT_THROW(plan_arena(requests), Error);
}

TEST(ScratchPool, LendsABlockAgainButNeverTwiceAtOnce) {
  free_idle_scratch();
  const std::byte* first = Scratch(1000).data();
  const Scratch again(500);
  EXPECT_EQ(again.data(), first);
  EXPECT_NE(Scratch(500).data(), first);
}

TEST(ScratchPool, ReplacesBlocksThatAreTooSmall) {
  free_idle_scratch();
  constexpr std::size_t kMegabyte = 1 << 20;
  for (std::size_t k = 1; k <= 64; ++k) Scratch(k * kMegabyte).data()[k * kMegabyte - 1] = {};
  EXPECT_GE(idle_scratch_bytes(), 64 * kMegabyte);
  EXPECT_LE(idle_scratch_bytes(), 96 * kMegabyte);
  free_idle_scratch();
  EXPECT_EQ(idle_scratch_bytes(), 0U);
}

TEST(ScratchPool, KeepsABoundedNumberOfBlocks) {
  free_idle_scratch();
  EXPECT_NE(Scratch(1).data(), nullptr);
  const std::size_t one_block = idle_scratch_bytes();
  std::vector<Scratch> held(300);
  for (Scratch& scratch : held) scratch = Scratch(1);
  held.clear();
  EXPECT_EQ(idle_scratch_bytes(), 256 * one_block);
}

TEST(ScratchPool, AnImpossibleSizeIsAnError) {
  EXPECT_THROW(Scratch(std::size_t{1} << 58), Error);
  EXPECT_THROW(Scratch{std::numeric_limits<std::size_t>::max()}, Error);
}

}  // namespace
}  // namespace braze::runtime
