#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/core/gpu_double/gpu_double.h"

#pragma GCC visibility push(default)
extern "C" {

const char* hipGetErrorString(int /*error*/) { return "a planted error"; }
int hipGetLastError() { return std::exchange(gpu_double().last_error, 0); }

int hipGetDevice(int* device) {
  *device = gpu_double().device;
  return gpu_double().failures.contains("find GPU") ? gpu_double().call("find GPU") : 0;
}

int hipSetDevice(int device) {
  if (device >= GpuDouble::kDevices) return GpuDouble::kInvalidDevice;
  gpu_double().device = device;
  return 0;
}

int hipGetDevicePropertiesR0600(char* properties, int device) {
  const GpuDouble& state = gpu_double();
  const std::string architecture =
      state.architecture.empty() ? "gfx942:sramecc+:xnack-" : state.architecture;
  const auto put = [&](int offset, int value) { std::memcpy(properties + offset, &value, 4); };
  std::memset(properties, 0, 1472);
  std::strcpy(properties, "Test double");
  put(296, state.block_lds_bytes);
  put(308, architecture.starts_with("gfx1") ? 32 : 64);
  put(388, state.compute_units);
  put(672, state.reaches_host_memory ? 1 : 0);
  std::strcpy(properties + 1160, architecture.c_str());
  return device < GpuDouble::kDevices ? 0 : GpuDouble::kInvalidDevice;
}

int hipModuleLoadData(void** /*module*/, const char* image) {
  constexpr unsigned char kAmdGpuMachine = 224;
  return gpu_double().load(image, kAmdGpuMachine);
}

int hipModuleGetFunction(GpuDouble::Kernel** kernel, void* /*module*/, const char* name) {
  return gpu_double().find_kernel(kernel, name, gpu_double().block_lds_bytes);
}

int hipModuleLaunchKernel(GpuDouble::Kernel* kernel, unsigned gx, unsigned gy, unsigned gz,
                          unsigned bx, unsigned by, unsigned bz, unsigned lds_bytes, void* stream,
                          void** arguments, void** extra) {
  return gpu_double().launch(*kernel, {gx, gy, gz, bx, by, bz}, lds_bytes, stream, arguments,
                             extra);
}

int hipStreamIsCapturing(void* /*stream*/, int* status) {
  *status = gpu_double().is_capturing ? 1 : 0;
  return 0;
}

int hipStreamSynchronize(void* /*stream*/) { return gpu_double().blocking_call("wait for stream"); }
int hipDeviceSynchronize() { return gpu_double().blocking_call("wait for GPU"); }
int hipEventCreateWithFlags(void** /*event*/, unsigned /*flags*/) { return 0; }
int hipEventRecord(void* /*event*/, void* /*stream*/) { return gpu_double().call("record event"); }
int hipEventSynchronize(void* /*event*/) { return gpu_double().blocking_call("wait for event"); }

int hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int /*kind*/, void* /*stream*/) {
  std::memcpy(to, from, bytes);
  return gpu_double().call("copy");
}

int hipMalloc(void** memory, std::size_t bytes) {
  return gpu_double().allocate(memory, bytes, "allocate");
}

int hipHostMalloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return gpu_double().allocate(memory, bytes, "allocate pinned");
}

int hipFree(void* memory) {
  std::free(memory);
  return gpu_double().blocking_call("free");
}
}
#pragma GCC visibility pop
