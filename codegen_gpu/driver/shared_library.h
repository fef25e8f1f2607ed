#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace braze::codegen_gpu {

/// Where a vendor's libraries may be.
struct LibrarySearch {
  std::vector<std::filesystem::path> folders;  ///< An empty one stands for the loader's own path.
  std::vector<std::string> versions;           ///< What follows ".so", such as ".7".
  std::string advice;                          ///< What to do if a library is missing or too old.
};

/// A vendor's library, which stays loaded. braze links none, so that it runs without them.
class SharedLibrary {
 public:
  /// `name` is such as "hiprtc". The copy that the process has loaded comes first, as that is
  /// PyTorch's. With none, the error is ErrorKind::Unsupported.
  SharedLibrary(const std::string& name, const LibrarySearch& search);

  /// The file, with links followed, so that its name shows the release.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// A function of the library. It becomes whichever type of pointer it initialises.
  struct Function {
    void* address;
    template <class Signature>
    operator Signature*() const {  // NOLINT(*-explicit-*)
      return reinterpret_cast<Signature*>(address);
    }
  };
  [[nodiscard]] Function operator[](const std::string& name) const;

 private:
  void* handle_ = nullptr;
  std::filesystem::path path_;
  std::string advice_;
};

/// The file of that library if the process has loaded it, or else an empty path.
std::filesystem::path loaded_copy(const std::string& name);

}  // namespace braze::codegen_gpu
