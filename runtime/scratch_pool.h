#pragma once

#include <cstddef>
#include <utility>

#include "runtime/pages.h"

namespace braze::runtime {

/// Page-aligned memory on loan from the pool that all executables share, so that graph breaks do
/// not multiply it. Its contents are arbitrary.
class Scratch {
 public:
  Scratch() = default;
  /// A failure is ErrorKind::OutOfMemory.
  explicit Scratch(std::size_t bytes);
  Scratch(Scratch&& other) noexcept : block_(std::exchange(other.block_, {})) {}
  Scratch& operator=(Scratch&& other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Scratch();

  [[nodiscard]] std::byte* data() const { return block_.data; }

 private:
  Pages block_;
};

/// What the pool holds for later calls: at most 256 blocks and a quarter of the machine's memory.
std::size_t idle_scratch_bytes();
/// Returns all of that to the operating system.
void free_idle_scratch();

}  // namespace braze::runtime
