#include "runtime/shared_values.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

#include "support/fork_safe_mutex.h"

namespace braze::runtime {

void share_equal_values(std::span<const FinishedValue> values) {
  // A sample finds the candidates, and only those are compared in full.
  constexpr std::size_t kSample = 4096;
  using Key = std::pair<std::size_t, std::size_t>;
  static auto& offered = *new std::multimap<Key, std::weak_ptr<std::byte>>;
  const std::scoped_lock lock(fork_safe_mutex<FinishedValue>());
  std::erase_if(offered, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [memory, bytes] : values) {
    const std::string_view text(reinterpret_cast<const char*>(memory->get()), bytes);
    const Key key{bytes, std::hash<std::string_view>()(text.substr(bytes / 2, kSample))};
    const auto [first, last] = offered.equal_range(key);
    const bool is_known = std::any_of(first, last, [&](const auto& entry) {
      const std::shared_ptr<std::byte> other = entry.second.lock();
      if (!other || std::memcmp(other.get(), text.data(), text.size()) != 0) return false;
      *memory = other;
      return true;
    });
    if (!is_known) offered.emplace(key, *memory);
  }
}

}  // namespace braze::runtime
