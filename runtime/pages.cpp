#include "runtime/pages.h"

#include <sys/mman.h>

#include <memory>

namespace braze {
namespace {

constexpr std::size_t kGranule = std::size_t{64} << 10;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

}  // namespace

Pages map_pages(std::size_t bytes) {
  // A huge page is paid for in full at its first touch, so only larger blocks ask for them.
  const bool huge = bytes >= 2 * kHugePage;
  const std::size_t granule = huge ? kHugePage : kGranule;
  bytes = (bytes / granule + 1) * granule;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return {};
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), bytes};
}

void unmap_pages(Pages pages) {
  if (pages.data != nullptr) munmap(pages.data, pages.bytes);
}

void prefer_huge_pages(void* data, std::size_t bytes) {
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, bytes) != nullptr)
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace braze
