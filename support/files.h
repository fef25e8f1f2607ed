#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string_view>

namespace braze {

/// A regular file's bytes, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  [[nodiscard]] std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }
  /// Takes the pages out of this process's resident memory, until they are read again.
  void release_pages() const;

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

/// A file that is there already stays whole unless `write` succeeds.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(std::ostream&)>& write);

}  // namespace braze
