#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// A checkpoint is often a private mapping of its file. The first write to a page of that faults and
// replaces the page with a copy, so the kernel can tell that nothing was written.

namespace braze::runtime {

/// Memory straight from the operating system. Large blocks get huge pages.
struct Pages {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
};

/// At least `bytes` and `spare` together, or null data if there is not that much. The spare part
/// takes no memory until it is touched.
Pages map_pages(std::size_t bytes, std::size_t spare = 0);
/// It also takes any whole pages of a block.
void unmap_pages(Pages pages);
std::size_t in_whole_pages(std::size_t bytes);

/// For another allocator's block that is about to be filled. If it is large and fresh, its page
/// faults could cost more than the work that fills it.
void prefer_huge_pages(void* data, std::size_t bytes);

/// For a call whose results take this many bytes from malloc. Once they are freed, glibc would
/// return their pages, and the next call would fault on each. It keeps twice the size of the
/// largest block that it has unmapped, so this shows it one of that size.
void keep_heap_for(std::size_t bytes);

bool is_private_file_mapping(std::string_view bytes);

/// For bytes of such a mapping. It is also true if the kernel does not say.
bool may_have_written_pages(std::string_view bytes);

/// Frees the memory of such a mapping. Its bytes keep their values, and are read again if needed.
void page_out(std::string_view bytes);

/// Of the whole process. While it stays the same, no page has been replaced.
std::int64_t page_fault_count();

}  // namespace braze::runtime
