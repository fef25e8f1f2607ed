#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>

namespace braze::runtime {
namespace {

constexpr std::size_t kGranule = std::size_t{64} << 10;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kLargeBlock = 2 * kHugePage;

}  // namespace

Pages map_pages(std::size_t bytes, std::size_t spare) {
  // Linux aligns a block to huge pages if it is a whole number of them.
  const std::size_t granule = bytes >= kLargeBlock ? kHugePage : kGranule;
  const std::size_t mapped = ((bytes + spare) / granule + 1) * granule;
  void* data = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return {};
  // A huge page is paid for in full at its first touch, so none may reach past what is needed.
  prefer_huge_pages(data, bytes);
  return {static_cast<std::byte*>(data), mapped};
}

void unmap_pages(Pages pages) {
  if (pages.data != nullptr) munmap(pages.data, pages.bytes);
}

std::size_t in_whole_pages(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(getpagesize());
  return (bytes + page - 1) / page * page;
}

void prefer_huge_pages(void* data, std::size_t bytes) {
  if (bytes >= kLargeBlock && std::align(kHugePage, kHugePage, data, bytes) != nullptr)
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void keep_heap_for(std::size_t bytes) {
  // glibc's own threshold at the start, and the largest block that it learns from.
  constexpr std::size_t kLeast = 128 << 10, kMost = 31 << 20;
  static std::atomic<std::size_t> shown = kLeast;
  if (std::min(bytes, kMost) <= shown.load(std::memory_order_relaxed)) return;
  shown = std::min(2 * bytes, kMost);
  void* volatile block = std::malloc(shown);
  std::free(block);
}

}  // namespace braze::runtime
