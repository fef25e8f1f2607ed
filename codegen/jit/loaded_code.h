#pragma once

#include <memory>
#include <string_view>

namespace braze::codegen {

/// An object file linked into this process, until destruction. Its symbols are its own, so any
/// number of objects may define the same name; it may call the C library and compiler helpers.
class LoadedCode {
 public:
  /// Throws if `object` is not a valid object or needs a symbol that the process lacks.
  /// Debuggers and profilers call its code "braze_" + `name`.
  explicit LoadedCode(std::string_view object, std::string_view name = "code");
  ~LoadedCode();

  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;

  /// The address of an `extern "C"` function or variable. Throws if there is none.
  [[nodiscard]] void* symbol(std::string_view name) const;

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace braze::codegen
