#include "codegen_gpu/driver/runtime_compiler.h"

#include <fmt/ranges.h>

#include <memory>

#include "support/error.h"
#include "support/worker_threads.h"

namespace braze::codegen_gpu {

void RuntimeCompiler::check(int result) const {
  if (result != 0) fail(ErrorKind::Runtime, "{} failed: {}", name_, error_text_(result));
}

std::string RuntimeCompiler::read(Program program, const std::string& output) const {
  int (*const size_of)(Program, std::size_t*) = library_[name_ + "Get" + output + "Size"];
  int (*const copy)(Program, char*) = library_[name_ + "Get" + output];
  std::size_t size = 0;
  check(size_of(program, &size));
  std::string bytes(size, '\0');
  if (size > 0) check(copy(program, bytes.data()));
  return bytes;
}

std::vector<std::vector<std::string>> RuntimeCompiler::compile(
    const std::vector<std::string>& sources, const std::vector<std::string>& options,
    const std::vector<std::string>& outputs) const {
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());

  std::vector<std::vector<std::string>> results(sources.size());
  run_on_workers("compiling GPU kernels", sources.size(), [&](std::size_t k) {
    Program program = nullptr;
    check(create_(&program, sources[k].c_str(), "braze.cu", 0, nullptr, nullptr));
    const std::unique_ptr<Program, decltype(destroy_)> owner(&program, destroy_);
    if (const int result = compile_(program, static_cast<int>(pointers.size()), pointers.data())) {
      fail(ErrorKind::Runtime, "{} cannot compile with {} ({}):\n{:.4000}", name_, options[0],
           error_text_(result), read(program, "ProgramLog").c_str());
    }
    for (const std::string& output : outputs) results[k].push_back(read(program, output));
  });
  return results;
}

std::string RuntimeCompiler::fingerprint(const std::vector<std::string>& options) const {
  // Many releases report the same version, and wheels leave the release out of the file's name.
  std::error_code ignored;
  return fmt::format("{} {} {}", library_.path().filename().string(),
                     std::filesystem::file_size(library_.path(), ignored), fmt::join(options, " "));
}

}  // namespace braze::codegen_gpu
