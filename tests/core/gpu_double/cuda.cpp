#include <array>
#include <cstdlib>
#include <cstring>

#include "tests/core/gpu_double/gpu_double.h"

namespace {

constexpr int kUsualLdsBytes = 48 * 1024;

/// A context is the address of its device's number.
std::array<int, GpuDouble::kDevices> contexts = {0, 1};
std::vector<int> pushed;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "a planted error";
  gpu_double().last_error = 0;  // The driver API keeps none.
  return 0;
}

int cuInit(unsigned /*flags*/) { return 0; }

int cuDeviceGetCount(int* count) {
  *count = GpuDouble::kDevices;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < GpuDouble::kDevices ? 0 : GpuDouble::kInvalidDevice;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "Test double", size);
  return 0;
}

int cuDeviceGetAttribute(int* value, int which, int /*device*/) {
  const GpuDouble& state = gpu_double();
  const int capability = state.architecture.empty() ? 90 : std::stoi(state.architecture.substr(3));
  const std::map<int, int> attributes = {{10, 32},
                                         {16, state.compute_units},
                                         {75, capability / 10},
                                         {76, capability % 10},
                                         {81, state.block_lds_bytes + 1024},
                                         {88, state.reaches_host_memory ? 1 : 0},
                                         {97, state.block_lds_bytes}};
  if (!attributes.contains(which)) return GpuDouble::kInvalidValue;
  *value = attributes.at(which);
  return 0;
}

int cuDevicePrimaryCtxRetain(int** context, int device) {
  *context = &contexts.at(device);
  return 0;
}

int cuCtxGetCurrent(int** context) {
  GpuDouble& state = gpu_double();
  *context = state.device < 0 ? nullptr : &contexts.at(state.device);
  return state.failures.contains("find GPU") ? state.call("find GPU") : 0;
}

int cuCtxGetDevice(int* device) {
  *device = gpu_double().device;
  return *device < 0 ? GpuDouble::kInvalidValue : 0;
}

int cuCtxPushCurrent_v2(const int* context) {
  pushed.push_back(gpu_double().device);
  gpu_double().device = *context;
  return 0;
}

int cuCtxPopCurrent_v2(int** /*context*/) {
  gpu_double().device = pushed.back();
  pushed.pop_back();
  return 0;
}

int cuModuleLoadData(void** /*module*/, const char* image) {
  constexpr unsigned char kCudaMachine = 190;
  return gpu_double().load(image, kCudaMachine);
}

int cuModuleGetFunction(GpuDouble::Kernel** kernel, void* /*module*/, const char* name) {
  return gpu_double().find_kernel(kernel, name, kUsualLdsBytes);
}

int cuFuncSetAttribute(GpuDouble::Kernel* kernel, int which, int value) {
  constexpr int kMostDynamicLds = 8;
  if (which != kMostDynamicLds || value > gpu_double().block_lds_bytes)
    return GpuDouble::kInvalidValue;
  kernel->most_lds_bytes = value;
  return 0;
}

int cuLaunchKernel(GpuDouble::Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned lds_bytes, void* stream, void** arguments,
                   void** extra) {
  return gpu_double().launch(*kernel, {gx, gy, gz, bx, by, bz}, lds_bytes, stream, arguments,
                             extra);
}

int cuStreamIsCapturing(void* /*stream*/, int* status) {
  *status = gpu_double().is_capturing ? 1 : 0;
  return 0;
}

int cuStreamSynchronize(void* /*stream*/) { return gpu_double().blocking_call("wait for stream"); }
int cuCtxSynchronize() { return gpu_double().blocking_call("wait for GPU"); }
int cuEventCreate(void** /*event*/, unsigned /*flags*/) { return 0; }
int cuEventRecord(void* /*event*/, void* /*stream*/) { return gpu_double().call("record event"); }
int cuEventSynchronize(void* /*event*/) { return gpu_double().blocking_call("wait for event"); }

int cuMemcpyAsync(void* to, const void* from, std::size_t bytes, void* /*stream*/) {
  std::memcpy(to, from, bytes);
  return gpu_double().call("copy");
}

int cuMemAlloc_v2(void** memory, std::size_t bytes) {
  return gpu_double().allocate(memory, bytes, "allocate");
}

int cuMemHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return gpu_double().allocate(memory, bytes, "allocate pinned");
}

int cuMemFree_v2(void* memory) {
  std::free(memory);
  return gpu_double().blocking_call("free");
}
}
#pragma GCC visibility pop
