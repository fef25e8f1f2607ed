#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "support/error.h"

namespace braze {

namespace fs = std::filesystem;

MappedFile::MappedFile(const fs::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status{};
  const char* problem = nullptr;
  if (file < 0 || fstat(file, &status) != 0) {
    problem = std::strerror(errno);
  } else if (!S_ISREG(status.st_mode)) {
    problem = "it is not a regular file";
  } else if (status.st_size > 0) {
    size_ = status.st_size;
    data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    if (data_ == MAP_FAILED) problem = std::strerror(errno);
  }
  if (file >= 0) close(file);
  if (problem != nullptr) fail(ErrorKind::Io, "cannot read {:?}: {}", path.string(), problem);
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(data_, size_);
}

void MappedFile::release_pages() const { madvise(data_, size_, MADV_DONTNEED); }

void replace_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::Io, "cannot write {:?}: {}", path.string(), reason);
  };
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error))
    refuse("it is not a regular file");
  const fs::path partial = fmt::format("{}.partial-{}", path.string(), gettid());
  try {
    std::ofstream out(partial, std::ios::binary);
    if (out) write(out);
    out.close();
    if (!out || rename(partial.c_str(), path.c_str()) != 0) refuse(std::strerror(errno));
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace braze
