#pragma once

#include <cstddef>

namespace braze::runtime {

/// Memory straight from the operating system. Large blocks get huge pages.
struct Pages {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
};

/// At least `bytes` and `spare` together, or null data if there is not that much. The spare part
/// takes no memory until it is touched.
Pages map_pages(std::size_t bytes, std::size_t spare = 0);
void unmap_pages(Pages pages);

/// For another allocator's block that is about to be filled. If it is large and fresh, its page
/// faults could cost more than the work that fills it.
void prefer_huge_pages(void* data, std::size_t bytes);

}  // namespace braze::runtime
