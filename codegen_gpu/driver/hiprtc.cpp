#include "codegen_gpu/driver/hiprtc.h"

#include <fmt/ranges.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "codegen_gpu/driver/rocm_library.h"
#include "support/error.h"

namespace braze {
namespace {

/// The declarations of hip/hiprtc.h. A result of 0 is success.
struct Hiprtc {
  using Program = struct OpaqueProgram*;

  RocmLibrary library{"hiprtc"};
  const char* (*error_text)(int) = library["hiprtcGetErrorString"];
  int (*create)(Program*, const char* source, const char* name, int header_count,
                const char** headers, const char** header_names) = library["hiprtcCreateProgram"];
  int (*destroy)(Program*) = library["hiprtcDestroyProgram"];
  int (*compile)(Program, int option_count, const char** options) = library["hiprtcCompileProgram"];
  int (*log_size)(Program, std::size_t*) = library["hiprtcGetProgramLogSize"];
  int (*log)(Program, char*) = library["hiprtcGetProgramLog"];
  int (*code_size)(Program, std::size_t*) = library["hiprtcGetCodeSize"];
  int (*code)(Program, char*) = library["hiprtcGetCode"];

  void check(int result) const {
    if (result != 0) fail(ErrorKind::Runtime, "hiprtc failed: {}", error_text(result));
  }

  std::string read(Program program, int (*size_of)(Program, std::size_t*),
                   int (*copy)(Program, char*)) const {
    std::size_t size = 0;
    check(size_of(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(copy(program, bytes.data()));
    return bytes;
  }
};

const Hiprtc& hiprtc() {
  static const Hiprtc api;
  return api;
}

std::vector<std::string> options_for(const Architecture& architecture) {
  // Without contraction, a value that is computed twice has the same bits both times.
  return {"--offload-arch=" + architecture.id,
          "-O3",
          "-std=c++20",
          "-ffp-contract=off",
          "-fno-strict-aliasing",
          "-w"};
}

}  // namespace

std::string compile_with_hiprtc(const std::string& source, const Architecture& architecture) {
  const Hiprtc& api = hiprtc();
  const std::vector<std::string> options = options_for(architecture);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());

  Hiprtc::Program program = nullptr;
  api.check(api.create(&program, source.c_str(), "braze.hip", 0, nullptr, nullptr));
  const std::unique_ptr<Hiprtc::Program, decltype(api.destroy)> owner(&program, api.destroy);
  if (const int result = api.compile(program, static_cast<int>(pointers.size()), pointers.data());
      result != 0) {
    fail(ErrorKind::Runtime, "hiprtc cannot compile for {} ({}):\n{:.4000}", architecture.id,
         api.error_text(result), api.read(program, api.log_size, api.log).c_str());
  }
  return api.read(program, api.code_size, api.code);
}

std::string hiprtc_fingerprint(const Architecture& architecture) {
  // hiprtcVersion() is the same in many releases, and wheels leave the release out of the name.
  const std::filesystem::path file = hiprtc_path();
  std::error_code ignored;
  return fmt::format("{} {} {}", file.filename().string(),
                     std::filesystem::file_size(file, ignored),
                     fmt::join(options_for(architecture), " "));
}

std::string hiprtc_path() { return hiprtc().library.path(); }

}  // namespace braze
