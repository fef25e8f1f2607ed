#pragma once

#include <string>

namespace braze {

/// One of ROCm's shared libraries, which stays loaded.
class RocmLibrary {
 public:
  /// `name` is "hiprtc" or "amdhip64". The copy that the process has loaded comes first, then one
  /// beside its libamdhip64, one under ROCM_PATH, one that the loader finds, and one in /opt/rocm.
  /// With none, the error is ErrorKind::Unsupported.
  explicit RocmLibrary(const std::string& name);

  /// The file, with links followed, so that its name shows the release.
  [[nodiscard]] const std::string& path() const { return path_; }

  /// A function of the library. It becomes whichever type of pointer it initialises.
  struct Function {
    void* address;
    template <class Signature>
    operator Signature*() const {  // NOLINT(*-explicit-*)
      return reinterpret_cast<Signature*>(address);
    }
  };
  [[nodiscard]] Function operator[](const char* name) const;

 private:
  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace braze
