#include <array>
#include <atomic>
#include <vector>

#include "codegen_gpu/driver/cuda/cuda.h"
#include "codegen_gpu/driver/shared_library.h"
#include "support/error.h"

namespace braze::codegen_gpu::cuda {
namespace {

constexpr int kOutOfMemory = 2;
constexpr unsigned kPortableMapped = 0x1 | 0x2;
constexpr int kMostDynamicLds = 8;
/// A kernel has to ask for more than this.
constexpr int kUsualLdsBytes = 48 * 1024;

/// Values of CUdevice_attribute.
enum Attribute : std::uint8_t {
  kWarpSize = 10,
  kMultiprocessors = 16,
  kMajor = 75,
  kMinor = 76,
  kUnitLds = 81,
  kPageableMemoryAccess = 88,
  kBlockLds = 97,
};

/// The declarations are those of cuda.h. braze works in each GPU's primary context, as PyTorch
/// does.
class Api final : public CardApi {
 public:
  Api() {
    load_module = library_["cuModuleLoadData"];
    find_kernel = library_["cuModuleGetFunction"];
    launch = library_["cuLaunchKernel"];
    wait_for_stream = library_["cuStreamSynchronize"];
    wait_for_gpu = library_["cuCtxSynchronize"];
    is_capturing = library_["cuStreamIsCapturing"];
    record_event = library_["cuEventRecord"];
    wait_for_event = library_["cuEventSynchronize"];
    create_event = library_["cuEventCreate"];
    allocate = library_["cuMemAlloc_v2"];
    free = library_["cuMemFree_v2"];
    allocate_pinned = [this](void** memory, std::size_t bytes) {
      return host_alloc_(memory, bytes, kPortableMapped);
    };
    copy = memcpy_;

    int (*const start)(unsigned flags) = library_["cuInit"];
    int (*const count_devices)(int*) = library_["cuDeviceGetCount"];
    int count = 0;
    check(start(0), "find a GPU");
    check(count_devices(&count), "find a GPU");
    contexts_ = std::vector<std::atomic<void*>>(count);
  }

  void check(int result, std::string_view action) const override {
    if (result == 0) return;
    const char* text = nullptr;
    error_text_(result, &text);
    fail(result == kOutOfMemory ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
         "CUDA cannot {}: {} (error {})", action, text != nullptr ? text : "unknown", result);
  }

  [[nodiscard]] int current_ordinal() const override {
    int device = 0;
    if (current_context() != nullptr) check(device_of_context_(&device), "find a GPU");
    return device;
  }

  [[nodiscard]] Properties describe(int ordinal) const override {
    const std::string action = fmt::format("describe GPU {}", ordinal);
    int device = 0;
    check(device_at_(&device, ordinal), action);
    const auto attribute = [&](Attribute which) {
      int value = 0;
      check(attribute_(&value, which, device), action);
      return value;
    };
    std::array<char, 256> name{};
    check(name_of_(name.data(), name.size() - 1, device), action);
    Architecture architecture =
        architecture_named(fmt::format("sm_{}{}", attribute(kMajor), attribute(kMinor)));
    architecture.wave = attribute(kWarpSize);
    architecture.compute_units = attribute(kMultiprocessors);
    architecture.unit_lds_bytes = attribute(kUnitLds);
    architecture.block_lds_bytes = std::max(attribute(kBlockLds), kUsualLdsBytes);
    return {name.data(), architecture, attribute(kPageableMemoryAccess) != 0};
  }

  [[nodiscard]] std::function<void()> make_current(int ordinal) const override {
    void* context = primary_context(ordinal);
    if (current_context() == context) return nullptr;
    check(push_context_(context), "change the current GPU");
    return [this] {
      void* popped = nullptr;
      pop_context_(&popped);
    };
  }

  [[nodiscard]] std::vector<std::string> images_in(const std::string& object) const override {
    return cubins_in(object);
  }

  void allow_lds(void* kernel, int bytes, const Architecture& of_gpu) const override {
    // Always the same limit, so that no thread lowers it under another's launch.
    if (bytes > kUsualLdsBytes)
      check(set_attribute_(kernel, kMostDynamicLds, of_gpu.block_lds_bytes), "reserve LDS");
  }

 private:
  [[nodiscard]] void* current_context() const {
    void* context = nullptr;
    check(get_context_(&context), "find a GPU");
    return context;
  }

  /// It is never released. Threads that race here get the same one.
  [[nodiscard]] void* primary_context(int ordinal) const {
    void* context = contexts_.at(ordinal);
    if (context != nullptr) return context;
    int device = 0;
    check(device_at_(&device, ordinal), "find a GPU");
    check(retain_context_(&context, device), "start on a GPU");
    return contexts_[ordinal] = context;
  }

  SharedLibrary library_{"cuda", {{""}, {".1"}, "install NVIDIA's driver, for CUDA 12 or later"}};
  int (*error_text_)(int, const char**) = library_["cuGetErrorString"];
  int (*device_at_)(int* device, int ordinal) = library_["cuDeviceGet"];
  int (*name_of_)(char* name, int size, int device) = library_["cuDeviceGetName"];
  int (*attribute_)(int* value, int which, int device) = library_["cuDeviceGetAttribute"];
  int (*retain_context_)(void** context, int device) = library_["cuDevicePrimaryCtxRetain"];
  int (*get_context_)(void** context) = library_["cuCtxGetCurrent"];
  int (*device_of_context_)(int* device) = library_["cuCtxGetDevice"];
  int (*push_context_)(void* context) = library_["cuCtxPushCurrent_v2"];
  int (*pop_context_)(void** context) = library_["cuCtxPopCurrent_v2"];
  int (*set_attribute_)(void* kernel, int which, int value) = library_["cuFuncSetAttribute"];
  int (*host_alloc_)(void** memory, std::size_t bytes, unsigned flags) = library_["cuMemHostAlloc"];
  int (*memcpy_)(void* to, const void* from, std::size_t bytes,
                 void* stream) = library_["cuMemcpyAsync"];
  mutable std::vector<std::atomic<void*>> contexts_;  ///< By ordinal.
};

}  // namespace

const CardApi& api() {
  // Never destroyed: device memory may be freed after the static objects are.
  static const Api& loaded = *new Api;
  return loaded;
}

}  // namespace braze::codegen_gpu::cuda
