#include "runtime/scratch_pool.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

#include "support/error.h"
#include "support/fork_safe_mutex.h"

namespace braze::runtime {
namespace {

constexpr std::size_t kMaxIdleBlocks = 256;

/// It has no destructor, so a call may still be running while the process exits.
class Pool {
 public:
  /// The smallest block that is large enough, the last one used among equals. Failing that, the
  /// largest, for the caller to replace: the pool then grows in size, not in number.
  Pages take(std::size_t bytes) {
    const std::scoped_lock lock(fork_safe_mutex<Pool>());
    if (count_ == 0) return {};
    std::size_t best = 0;
    for (std::size_t k = 1; k < count_; ++k) {
      const std::size_t size = idle_[k].bytes;
      const std::size_t best_size = idle_[best].bytes;
      if (best_size < bytes ? size >= best_size : bytes <= size && size <= best_size) best = k;
    }
    const Pages block = idle_[best];
    std::shift_left(idle_.begin() + best, idle_.begin() + count_, 1);
    --count_;
    bytes_ -= block.bytes;
    return block;
  }

  /// False if the pool is full.
  bool keep(Pages block) {
    const std::scoped_lock lock(fork_safe_mutex<Pool>());
    if (max_bytes_ == 0) max_bytes_ = sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE);
    if (count_ == idle_.size() || bytes_ + block.bytes > max_bytes_) return false;
    idle_[count_++] = block;
    bytes_ += block.bytes;
    return true;
  }

  [[nodiscard]] std::size_t bytes() const {
    const std::scoped_lock lock(fork_safe_mutex<Pool>());
    return bytes_;
  }

 private:
  std::array<Pages, kMaxIdleBlocks> idle_;
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
  std::size_t max_bytes_ = 0;
};

constinit Pool pool;

Pages borrow(std::size_t bytes) {
  if (bytes < std::numeric_limits<std::size_t>::max() / 4) {
    Pages block = pool.take(bytes);
    if (block.data != nullptr && block.bytes >= bytes) return block;
    unmap_pages(block);
    // The slack spares a growing sequence a new block each call.
    block = map_pages(bytes, bytes / 4);
    if (block.data != nullptr) return block;
    free_idle_scratch();
    block = map_pages(bytes);
    if (block.data != nullptr) return block;
  }
  fail(ErrorKind::OutOfMemory, "cannot allocate {} bytes of scratch memory", bytes);
}

}  // namespace

Scratch::Scratch(std::size_t bytes) : block_(borrow(bytes)) {}

Scratch::~Scratch() {
  if (block_.data != nullptr && !pool.keep(block_)) unmap_pages(block_);
}

std::size_t idle_scratch_bytes() { return pool.bytes(); }

void free_idle_scratch() {
  for (Pages block = pool.take(0); block.data != nullptr; block = pool.take(0)) unmap_pages(block);
}

}  // namespace braze::runtime
