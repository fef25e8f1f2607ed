#pragma once

#include <cstdint>
#include <string>

namespace braze {

/// A HIP program's text. Its kernels are named by kernel_name(), from 0 on.
struct HipProgram {
  std::string text;
  int kernel_count = 0;
};

inline std::string kernel_name(int number) { return "kernel_" + std::to_string(number); }

struct Launch {
  int kernel = 0;
  std::uint32_t blocks = 0;
  std::uint32_t threads = 0;
  std::uint32_t lds_bytes = 0;
  void** arguments = nullptr;  ///< The address of each.
  void* stream = nullptr;
};

/// A program that is ready to run, on a GPU or in the emulator. Any thread may launch its kernels.
class Module {
 public:
  virtual ~Module() = default;
  virtual void launch(const Launch& launch) const = 0;
};

}  // namespace braze
