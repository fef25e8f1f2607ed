#pragma once

#include <string>
#include <vector>

#include "codegen_gpu/driver/shared_library.h"

namespace braze::codegen_gpu {

/// hiprtc or NVRTC, whose functions differ only in their prefix.
class RuntimeCompiler {
 public:
  /// `name` is both the library's and that prefix.
  RuntimeCompiler(std::string name, const LibrarySearch& search)
      : name_(std::move(name)), library_(name_, search) {}

  [[nodiscard]] const SharedLibrary& library() const { return library_; }
  /// Tells the library's release and these options from any others.
  [[nodiscard]] std::string fingerprint(const std::vector<std::string>& options) const;
  /// Compiles the sources side by side, and returns for each its `outputs`. Those are named as in
  /// the library's functions: "Code" is what hiprtcGetCode gives.
  [[nodiscard]] std::vector<std::vector<std::string>> compile(
      const std::vector<std::string>& sources, const std::vector<std::string>& options,
      const std::vector<std::string>& outputs) const;

 private:
  using Program = struct OpaqueProgram*;

  void check(int result) const;
  [[nodiscard]] std::string read(Program program, const std::string& output) const;

  std::string name_;
  SharedLibrary library_;
  // A result of 0 is success.
  const char* (*error_text_)(int) = library_[name_ + "GetErrorString"];
  int (*create_)(Program*, const char* source, const char* name, int header_count,
                 const char** headers,
                 const char** header_names) = library_[name_ + "CreateProgram"];
  int (*destroy_)(Program*) = library_[name_ + "DestroyProgram"];
  int (*compile_)(Program, int option_count,
                  const char** options) = library_[name_ + "CompileProgram"];
};

}  // namespace braze::codegen_gpu
