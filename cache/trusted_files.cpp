#include "cache/trusted_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace braze::cache {
namespace {

namespace fs = std::filesystem;

constexpr int kCarefully = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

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

std::optional<std::string> exposure(const struct stat& status, Trust trust) {
  if ((status.st_mode & S_IWOTH) != 0) return "all users can write to it";
  const bool is_member = status.st_gid == getegid() || group_member(status.st_gid) != 0;
  if (trust == Trust::Group && is_member) return std::nullopt;
  if (status.st_uid != geteuid() && status.st_uid != 0) return "it belongs to another user";
  if ((status.st_mode & S_IWGRP) == 0) return std::nullopt;
  return trust == Trust::Group ? "a group that you are not in can write to it"
                               : "its group can write to it, and cache_shared is off";
}

/// Hands a new file to the group of its folder.
bool share(const Descriptor& file, const fs::path& path) {
  struct stat folder{};
  return stat(path.parent_path().c_str(), &folder) == 0 &&
         fchown(file.get(), static_cast<uid_t>(-1), folder.st_gid) == 0 &&
         fchmod(file.get(), S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP) == 0;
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

std::optional<std::string> exposure_of(const fs::path& path, Trust trust) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? exposure(status, trust) : std::nullopt;
}

void make_trusted_folder(const fs::path& folder, Trust trust) {
  fs::path made;
  for (const fs::path& part : folder) {
    made /= part;
    if (mkdir(made.c_str(), S_IRWXU) == 0) {
      if (trust == Trust::Group) chmod(made.c_str(), S_IRWXU | S_IRWXG | S_ISGID);
    } else if (errno != EEXIST) {
      fail_with(errno, "create", made);
    }
  }
}

std::optional<std::string> read_trusted_file(const fs::path& path, Trust trust, std::size_t limit) {
  // The checks are made on the open file, so it cannot be swapped after them.
  const Descriptor file(open(path.c_str(), O_RDONLY | kCarefully));
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || exposure(status, trust) ||
      std::cmp_greater(status.st_size, limit)) {
    return std::nullopt;
  }
  std::string content(status.st_size, '\0');
  if (!transfer_all(read, file, content.data(), content.size())) return std::nullopt;
  return content;
}

void write_trusted_file(const fs::path& path, std::string_view content, Trust trust) {
  std::string partial = fmt::format("{}{}XXXXXX", path.string(), kPartialSuffix);
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file.get() < 0) fail_with(errno, "write in", path.parent_path());
  // If that fails, the file still serves this user.
  if (trust == Trust::Group) share(file, path);
  if (!transfer_all(write, file, content.data(), content.size()) ||
      std::rename(partial.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(partial.c_str());
    fail_with(code, "write", path);
  }
}

std::optional<std::uintmax_t> add_to_tally(const fs::path& path, std::size_t amount) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | kCarefully));
  const std::string marks(amount, '\0');
  struct stat status{};
  if (!transfer_all(write, file, marks.data(), amount) || fstat(file.get(), &status) != 0)
    return std::nullopt;
  return status.st_size;
}

void set_tally(const fs::path& path, std::uintmax_t value, Trust trust) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | kCarefully, S_IRUSR | S_IWUSR));
  if (ftruncate(file.get(), static_cast<off_t>(value)) == 0 && trust == Trust::Group)
    share(file, path);
}

}  // namespace braze::cache
