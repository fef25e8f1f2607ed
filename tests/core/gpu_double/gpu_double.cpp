#include "tests/core/gpu_double/gpu_double.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

int GpuDouble::call(const std::string& name, int own_error) {
  constexpr int kNoContext = 201;
  calls.push_back(name);
  const int error = failures.contains(name) ? failures[name] : device < 0 ? kNoContext : own_error;
  if (error != 0) last_error = error;
  return error;
}

int GpuDouble::blocking_call(const std::string& name) {
  return call(name, is_capturing ? kCaptureUnsupported : 0);
}

int GpuDouble::load(const char* image, unsigned char machine) {
  const bool fits =
      std::memcmp(image, "\177ELF", 4) == 0 && static_cast<unsigned char>(image[18]) == machine;
  return call("load", fits ? 0 : kInvalidImage);
}

int GpuDouble::find_kernel(Kernel** kernel, const char* name, int most_lds_bytes) {
  static std::deque<Kernel> kernels;
  *kernel = &kernels.emplace_back(name, most_lds_bytes);
  return call("find kernel");
}

int GpuDouble::launch(const Kernel& kernel, const std::vector<unsigned>& grid_and_block,
                      unsigned lds_bytes, void* stream, void** arguments, void** extra) {
  const unsigned blocks = grid_and_block[0];
  const unsigned threads = grid_and_block[3];
  const bool is_valid = grid_and_block == std::vector{blocks, 1U, 1U, threads, 1U, 1U} &&
                        blocks > 0 && threads > 0 && threads <= 1024 &&
                        std::uint64_t{blocks} * threads < std::uint64_t{1} << 32 &&
                        std::cmp_less_equal(lds_bytes, kernel.most_lds_bytes) && extra == nullptr;
  if (const int error = call("launch", is_valid ? 0 : kInvalidValue)) return error;
  launches.push_back({kernel.name, device, blocks, threads, lds_bytes, stream, arguments});
  if (on_launch) on_launch(launches.back());
  return 0;
}

int GpuDouble::allocate(void** memory, std::size_t bytes, const std::string& name) {
  const int error = bytes == 0 ? call(name, kInvalidValue) : blocking_call(name);
  if (error == 0) *memory = std::calloc(bytes, 1);
  return error;
}

GpuDouble& gpu_double() {
  static GpuDouble state;
  return state;
}

/// For tests in Python: the calls since it was last asked.
extern "C" __attribute__((visibility("default"))) const char* gpu_double_take_calls() {
  static std::string text;
  text.clear();
  for (const std::string& call : std::exchange(gpu_double().calls, {})) text += call + "\n";
  return text.c_str();
}
