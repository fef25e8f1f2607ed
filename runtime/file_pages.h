#pragma once

#include <cstdint>
#include <string_view>

// A checkpoint is often a private mapping of its file. The first write to a page of that faults and
// replaces the page with a copy, so the kernel can tell that nothing was written.

namespace braze::runtime {

bool is_private_file_mapping(std::string_view bytes);

/// For bytes of such a mapping. It is also true if the kernel does not say.
bool may_have_written_pages(std::string_view bytes);

/// Of the whole process. While it stays the same, no page has been replaced.
std::int64_t page_fault_count();

}  // namespace braze::runtime
