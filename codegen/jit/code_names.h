#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace braze::codegen {

/// Tells gdb, and perf if it is wanted, what the machine code at an address is called.
class CodeName {
 public:
  CodeName(std::string_view name, std::uint64_t address, std::uint64_t size);
  ~CodeName();
  CodeName(const CodeName&) = delete;
  CodeName& operator=(const CodeName&) = delete;

 private:
  struct Registration;
  std::unique_ptr<Registration> registration_;
};

/// Names go to perf's map file of this process from now on. They always do under `perf record`.
void start_perf_map();

}  // namespace braze::codegen
