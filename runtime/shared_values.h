#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace braze::runtime {

/// Memory whose contents no longer change.
struct FinishedValue {
  std::shared_ptr<std::byte>* memory;
  std::size_t bytes;
};

/// Replaces each by a living one with the same bytes, or else offers it to later calls. The graphs
/// of one model, such as those for a prompt and for a token, then keep one copy of what they pack.
void share_equal_values(std::span<const FinishedValue> values);

}  // namespace braze::runtime
