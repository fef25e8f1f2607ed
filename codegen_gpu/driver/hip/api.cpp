#include <array>
#include <cstdlib>

#include "codegen_gpu/driver/hip/hip.h"
#include "support/error.h"

namespace braze::codegen_gpu::hip {
namespace {

/// hipDeviceProp_tR0600, whose layout is fixed. Only the fields that braze reads are named.
struct DeviceProperties {
  std::array<char, 256> name;
  std::array<char, 40> before_block_lds;
  std::size_t block_lds_bytes;
  int registers;
  int wave;
  std::array<char, 76> before_compute_units;
  int compute_units;
  std::array<char, 280> before_pageable_memory_access;
  int pageable_memory_access;
  std::array<char, 484> before_architecture;
  std::array<char, 256> architecture;
  std::array<char, 56> rest;
};
static_assert(offsetof(DeviceProperties, block_lds_bytes) == 296);
static_assert(offsetof(DeviceProperties, wave) == 308);
static_assert(offsetof(DeviceProperties, compute_units) == 388);
static_assert(offsetof(DeviceProperties, pageable_memory_access) == 672);
static_assert(offsetof(DeviceProperties, architecture) == 1160 && sizeof(DeviceProperties) == 1472);

constexpr int kOutOfMemory = 2;
constexpr int kCopyByAddresses = 4;
constexpr unsigned kPortableMappedCoherent = 0x1 | 0x2 | 0x40000000;

/// The declarations are those of hip/hip_runtime_api.h.
class Api final : public CardApi {
 public:
  Api() {
    load_module = library_["hipModuleLoadData"];
    find_kernel = library_["hipModuleGetFunction"];
    launch = library_["hipModuleLaunchKernel"];
    wait_for_stream = library_["hipStreamSynchronize"];
    wait_for_gpu = library_["hipDeviceSynchronize"];
    is_capturing = library_["hipStreamIsCapturing"];
    record_event = library_["hipEventRecord"];
    wait_for_event = library_["hipEventSynchronize"];
    create_event = library_["hipEventCreateWithFlags"];
    allocate = library_["hipMalloc"];
    free = library_["hipFree"];
    allocate_pinned = [this](void** memory, std::size_t bytes) {
      return host_malloc_(memory, bytes, kPortableMappedCoherent);
    };
    copy = [this](void* to, const void* from, std::size_t bytes, void* stream) {
      return memcpy_(to, from, bytes, kCopyByAddresses, stream);
    };
  }

  void check(int result, std::string_view action) const override {
    if (result == 0) return;
    take_last_error_();  // Or PyTorch would blame its next op.
    fail(result == kOutOfMemory ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
         "HIP cannot {}: {} (error {})", action, error_text_(result), result);
  }

  [[nodiscard]] int current_ordinal() const override {
    int ordinal = 0;
    check(get_device_(&ordinal), "find a GPU");
    return ordinal;
  }

  [[nodiscard]] Properties describe(int ordinal) const override {
    DeviceProperties found{};
    check(properties_(&found, ordinal), fmt::format("describe GPU {}", ordinal));
    found.name.back() = found.architecture.back() = '\0';
    Architecture architecture = architecture_named(found.architecture.data());
    architecture.wave = found.wave;
    architecture.compute_units = found.compute_units;
    architecture.block_lds_bytes = static_cast<int>(found.block_lds_bytes);
    architecture.unit_lds_bytes =
        std::max(architecture.unit_lds_bytes, architecture.block_lds_bytes);
    return {found.name.data(), architecture, found.pageable_memory_access != 0};
  }

  [[nodiscard]] std::function<void()> make_current(int ordinal) const override {
    const int before = current_ordinal();
    if (before == ordinal) return nullptr;
    check(set_device_(ordinal), "change the current GPU");
    return [this, before] { set_device_(before); };
  }

 private:
  SharedLibrary library_{"amdhip64", rocm_search()};
  const char* (*error_text_)(int) = library_["hipGetErrorString"];
  int (*take_last_error_)() = library_["hipGetLastError"];
  int (*get_device_)(int*) = library_["hipGetDevice"];
  int (*set_device_)(int) = library_["hipSetDevice"];
  int (*properties_)(DeviceProperties*, int device) = library_["hipGetDevicePropertiesR0600"];
  int (*memcpy_)(void* to, const void* from, std::size_t bytes, int kind,
                 void* stream) = library_["hipMemcpyAsync"];
  int (*host_malloc_)(void** memory, std::size_t bytes, unsigned flags) = library_["hipHostMalloc"];
};

}  // namespace

LibrarySearch rocm_search() {
  LibrarySearch search{{},
                       {"", ".7", ".6"},
                       "use a ROCm build of PyTorch, or install ROCm 6 or later and set ROCM_PATH"};
  if (const auto runtime = loaded_copy("amdhip64"); !runtime.empty())
    search.folders.push_back(runtime.parent_path());
  if (const char* root = std::getenv("ROCM_PATH"); root != nullptr && *root != '\0')
    search.folders.push_back(std::filesystem::path(root) / "lib");
  search.folders.insert(search.folders.end(), {"", "/opt/rocm/lib"});
  return search;
}

const CardApi& api() {
  // Never destroyed: device memory may be freed after the static objects are.
  static const Api& loaded = *new Api;
  return loaded;
}

}  // namespace braze::codegen_gpu::hip
