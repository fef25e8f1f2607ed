#include "cache/private_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "support/error.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_with(int code, std::string_view action, const fs::path& path) {
  fail(ErrorKind::Io, "cannot {} {:?}: {}", action, path.string(),
       std::generic_category().message(code));
}

std::optional<std::string> exposure(const struct stat& status) {
  if (status.st_uid != geteuid() && status.st_uid != 0) return "it belongs to another user";
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return "other users can write to it";
  return std::nullopt;
}

/// Repeats `transfer`, a read or a write, until all `size` bytes have moved.
template <class Transfer, class Byte>
bool transfer_all(Transfer transfer, const Descriptor& file, Byte* data, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = transfer(file.get(), data + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

}  // namespace

std::optional<std::string> exposure_of(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? exposure(status) : std::nullopt;
}

void make_private_folder(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) {
    made /= part;
    if (mkdir(made.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_with(errno, "create", made);
  }
}

std::optional<std::string> read_private_file(const fs::path& path) {
  // The checks are made on the open file, so it cannot be swapped after them.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || exposure(status)) {
    return std::nullopt;
  }
  std::string content(status.st_size, '\0');
  if (!transfer_all(read, file, content.data(), content.size())) return std::nullopt;
  return content;
}

void write_private_file(const fs::path& path, std::string_view content) {
  std::string partial = fmt::format("{}{}XXXXXX", path.string(), kPartialSuffix);
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file.get() < 0) fail_with(errno, "write in", path.parent_path());
  if (!transfer_all(write, file, content.data(), content.size()) ||
      std::rename(partial.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(partial.c_str());
    fail_with(code, "write", path);
  }
}

}  // namespace braze
