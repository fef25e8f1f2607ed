#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "runtime/pages.h"

namespace braze::runtime {

bool is_private_file_mapping(std::string_view bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(bytes.data());
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    if (fields >> std::hex >> start >> dash >> end; first >= end) continue;
    std::string permissions;
    std::string offset;
    std::string device;
    std::uint64_t inode = 0;
    fields >> permissions >> offset >> device >> std::dec >> inode;
    return start <= first && first + bytes.size() <= end && permissions.ends_with('p') &&
           inode != 0;
  }
  return false;
}

bool may_have_written_pages(std::string_view bytes) {
  constexpr std::uint64_t kPresent = 1ULL << 63;
  constexpr std::uint64_t kSwapped = 1ULL << 62;
  constexpr std::uint64_t kOfFile = 1ULL << 61;
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  std::vector<std::uint64_t> entries((start + bytes.size() + page - 1) / page - start / page);
  const auto wanted = static_cast<ssize_t>(entries.size() * sizeof(std::uint64_t));
  // Opened each time, as a descriptor would go on showing the parent after a fork.
  const int file = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  const ssize_t got =
      pread(file, entries.data(), wanted, static_cast<off_t>(start / page * sizeof(std::uint64_t)));
  close(file);
  return got != wanted || std::ranges::any_of(entries, [](std::uint64_t entry) {
           return (entry & (kPresent | kSwapped)) != 0 && (entry & kOfFile) == 0;
         });
}

void page_out(std::string_view bytes) {
  constexpr int kPageOut = 21;  // MADV_PAGEOUT, which older C libraries do not name.
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data()) - lead, lead + bytes.size(), kPageOut);
}

std::int64_t page_fault_count() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

}  // namespace braze::runtime
