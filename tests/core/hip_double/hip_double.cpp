#include "tests/core/hip_double/hip_double.h"

#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidImage = 200;
constexpr int kDevices = 2;

int result_of(const char* function, int own_error = 0) {
  HipDouble& state = hip_double();
  state.calls.emplace_back(function);
  const int error = state.failures.contains(function) ? state.failures[function] : own_error;
  if (error != 0) state.last_error = error;
  return error;
}

}  // namespace

HipDouble& hip_double() {
  static HipDouble state;
  return state;
}

#pragma GCC visibility push(default)
extern "C" {

/// For tests in Python: the calls since it was last asked.
const char* hip_double_take_calls() {
  static std::string text;
  text.clear();
  for (const std::string& call : std::exchange(hip_double().calls, {})) text += call + " ";
  return text.c_str();
}

const char* hipGetErrorString(int /*error*/) { return "a planted error"; }
int hipGetLastError() { return std::exchange(hip_double().last_error, 0); }

int hipGetDevice(int* device) {
  *device = hip_double().device;
  return hip_double().failures.contains(__func__) ? result_of(__func__) : 0;
}

int hipSetDevice(int device) {
  if (device >= kDevices) return kInvalidDevice;
  hip_double().device = device;
  return 0;
}

int hipGetDevicePropertiesR0600(char* properties, int device) {
  std::memset(properties, 0, 1472);
  std::strcpy(properties, "Test double");
  properties[672] = hip_double().reaches_host_memory ? 1 : 0;
  std::strcpy(properties + 1160, hip_double().architecture.c_str());
  return result_of(__func__, device < kDevices ? 0 : kInvalidDevice);
}

int hipModuleLoadData(const void** module, const char* image) {
  *module = image;
  constexpr unsigned char kAmdGpuMachine = 224;
  const bool is_code_object = std::memcmp(image, "\177ELF", 4) == 0 &&
                              static_cast<unsigned char>(image[18]) == kAmdGpuMachine;
  return result_of(__func__, is_code_object ? 0 : kInvalidImage);
}

int hipModuleGetFunction(std::string** kernel, void* /*module*/, const char* name) {
  static std::deque<std::string> names;
  *kernel = &names.emplace_back(name);
  return result_of(__func__);
}

int hipModuleLaunchKernel(std::string* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds_bytes,
                          void* stream, void** arguments, void** extra) {
  const bool is_valid = grid_x > 0 && block_x > 0 && block_x <= 1024 &&
                        grid_y * grid_z * block_y * block_z == 1 &&
                        std::uint64_t{grid_x} * block_x < std::uint64_t{1} << 32 &&
                        lds_bytes <= 65536 && extra == nullptr;
  if (const int error = result_of(__func__, is_valid ? 0 : kInvalidValue)) return error;
  HipDouble& state = hip_double();
  state.launches.push_back({*kernel, state.device, grid_x, block_x, lds_bytes, stream, arguments});
  if (state.on_launch) state.on_launch(state.launches.back());
  return 0;
}

int hipStreamSynchronize(void* /*stream*/) { return result_of(__func__); }

int hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int /*kind*/, void* /*stream*/) {
  std::memcpy(to, from, bytes);
  return result_of(__func__);
}

int hipMalloc(void** memory, std::size_t bytes) {
  const int error = result_of(__func__);
  if (error == 0) *memory = std::calloc(bytes, 1);
  return error;
}

int hipFree(void* memory) {
  std::free(memory);
  return result_of(__func__);
}

int hipHostMalloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  *memory = std::malloc(bytes);
  return result_of(__func__);
}
}
#pragma GCC visibility pop
