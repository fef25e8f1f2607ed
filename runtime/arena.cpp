#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>

namespace braze::runtime {
namespace {

constexpr std::int64_t kMaxBytes = std::int64_t{1} << 56;
/// How many of the last freed holes count as still in the processor's cache.
constexpr int kWarmHoles = 4;

/// Hands out and takes back ranges of an address space that grows on demand.
class RangeAllocator {
 public:
  std::int64_t allocate(std::int64_t bytes) {
    if (const std::optional<std::int64_t> offset = choose_hole(bytes)) {
      const Hole hole = remove(*offset);
      if (hole.bytes > bytes) insert(*offset + bytes, {hole.bytes - bytes, hole.freed_at});
      return *offset;
    }
    const std::int64_t offset = absorb_hole_before(size_);
    size_ = aligned_size(offset + bytes);
    return offset;
  }

  void free(std::int64_t offset, std::int64_t bytes) {
    std::int64_t end = offset + bytes;
    if (holes_.contains(end)) end += remove(end).bytes;
    const std::int64_t begin = absorb_hole_before(offset);
    insert(begin, {end - begin, ++clock_});
  }

  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  struct Hole {
    std::int64_t bytes;
    std::int64_t freed_at;
  };

  /// A warm hole, unless that would chip at one that a much larger buffer may need; else the
  /// tightest.
  [[nodiscard]] std::optional<std::int64_t> choose_hole(std::int64_t bytes) const {
    for (const auto& [time, offset] :
         by_age_ | std::views::reverse | std::views::take(kWarmHoles)) {
      const std::int64_t room = holes_.at(offset).bytes;
      if (bytes <= room && room <= 2 * bytes) return offset;
    }
    const auto tightest = by_size_.lower_bound({bytes, 0});
    if (tightest == by_size_.end()) return std::nullopt;
    return tightest->second;
  }

  /// Removes the hole that ends at `end`, if there is one, and returns where the room begins.
  std::int64_t absorb_hole_before(std::int64_t end) {
    const auto after = holes_.lower_bound(end);
    if (after == holes_.begin()) return end;
    const auto [offset, hole] = *std::prev(after);
    if (offset + hole.bytes != end) return end;
    remove(offset);
    return offset;
  }

  void insert(std::int64_t offset, Hole hole) {
    holes_.emplace(offset, hole);
    by_size_.emplace(hole.bytes, offset);
    by_age_.emplace(hole.freed_at, offset);
  }

  Hole remove(std::int64_t offset) {
    const Hole hole = holes_.extract(offset).mapped();
    by_size_.erase({hole.bytes, offset});
    by_age_.erase({hole.freed_at, offset});
    return hole;
  }

  std::map<std::int64_t, Hole> holes_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_age_;
  std::int64_t size_ = 0;
  std::int64_t clock_ = 0;
};

}  // namespace

std::int64_t aligned_size(std::int64_t bytes) {
  if (bytes < 0 || bytes > kMaxBytes) {
    fail(ErrorKind::OutOfMemory, "cannot allocate {} bytes", static_cast<std::uint64_t>(bytes));
  }
  return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

Arena plan_arena(std::span<const ArenaRequest> requests) {
  std::vector<std::size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t k) {
    return std::tuple(requests[k].lifetime.first, -requests[k].bytes, k);
  });

  Arena arena{.offsets = std::vector<std::int64_t>(requests.size())};
  RangeAllocator allocator;
  std::set<std::pair<int, std::size_t>> alive;  // By last step.
  for (const std::size_t k : order) {
    const auto& [bytes, lifetime] = requests[k];
    if (bytes == 0) continue;
    while (!alive.empty() && alive.begin()->first < lifetime.first) {
      const std::size_t dead = alive.extract(alive.begin()).value().second;
      allocator.free(arena.offsets[dead], aligned_size(requests[dead].bytes));
    }
    arena.offsets[k] = allocator.allocate(aligned_size(bytes));
    alive.emplace(lifetime.last, k);
  }
  arena.bytes = allocator.size();
  return arena;
}

}  // namespace braze::runtime
