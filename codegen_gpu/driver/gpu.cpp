#include "codegen_gpu/driver/gpu.h"

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "codegen_gpu/driver/rocm_library.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/hash.h"

namespace braze {
namespace {

/// hipDeviceProp_tR0600, whose layout is fixed. Only the fields that braze reads are named.
struct alignas(8) Properties {
  std::array<char, 256> name;
  std::array<char, 416> before_pageable_memory_access;
  int pageable_memory_access;
  std::array<char, 484> before_architecture;
  std::array<char, 256> architecture;
  std::array<char, 56> rest;
};
static_assert(offsetof(Properties, pageable_memory_access) == 672);
static_assert(offsetof(Properties, architecture) == 1160 && sizeof(Properties) == 1472);

constexpr int kOutOfMemory = 2;
constexpr int kCopyByAddresses = 4;
constexpr unsigned kPortableMappedCoherent = 0x1 | 0x2 | 0x40000000;

/// The declarations of hip/hip_runtime_api.h. A result of 0 is success.
struct Hip {
  RocmLibrary library{"amdhip64"};
  const char* (*error_text)(int) = library["hipGetErrorString"];
  int (*take_last_error)() = library["hipGetLastError"];
  int (*get_device)(int*) = library["hipGetDevice"];
  int (*set_device)(int) = library["hipSetDevice"];
  int (*properties)(Properties*, int device) = library["hipGetDevicePropertiesR0600"];
  int (*load_module)(void** module, const void* image) = library["hipModuleLoadData"];
  int (*find_kernel)(void** kernel, void* module,
                     const char* name) = library["hipModuleGetFunction"];
  int (*launch)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned lds_bytes, void* stream,
                void** arguments, void** extra) = library["hipModuleLaunchKernel"];
  int (*wait)(void* stream) = library["hipStreamSynchronize"];
  int (*copy)(void* to, const void* from, std::size_t bytes, int kind,
              void* stream) = library["hipMemcpyAsync"];
  int (*allocate)(void** memory, std::size_t bytes) = library["hipMalloc"];
  int (*free)(void* memory) = library["hipFree"];
  int (*allocate_pinned)(void** memory, std::size_t bytes,
                         unsigned flags) = library["hipHostMalloc"];
};

const Hip& hip() {
  static const Hip api;
  return api;
}

void check(int result, std::string_view action) {
  if (result == 0) return;
  hip().take_last_error();  // Or PyTorch would blame its next op.
  fail(result == kOutOfMemory ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "HIP cannot {}: {} (error {})", action, hip().error_text(result), result);
}

int current_ordinal() {
  int ordinal = 0;
  check(hip().get_device(&ordinal), "find a GPU");
  return ordinal;
}

/// Makes a GPU this thread's current one for a while.
class CurrentGpu {
 public:
  explicit CurrentGpu(int ordinal) : has_changed_(ordinal != before_) {
    if (has_changed_) check(hip().set_device(ordinal), "change the current GPU");
  }
  ~CurrentGpu() {
    if (has_changed_) hip().set_device(before_);
  }

 private:
  int before_ = current_ordinal();
  bool has_changed_;
};

class GpuModule final : public Module {
 public:
  GpuModule(int ordinal, std::string code_object, int kernel_count)
      : ordinal_(ordinal), code_object_(std::move(code_object)), kernels_(kernel_count) {
    const CurrentGpu current(ordinal);
    void* module = nullptr;
    check(hip().load_module(&module, code_object_.data()), "load a code object");
    for (int k = 0; k < kernel_count; ++k) {
      check(hip().find_kernel(&kernels_[k], module, kernel_name(k).c_str()), "find a kernel");
    }
  }

  void launch(const Launch& launch) const override {
    const CurrentGpu current(ordinal_);
    const int result =
        hip().launch(kernels_.at(launch.kernel), launch.blocks, 1, 1, launch.threads, 1, 1,
                     launch.lds_bytes, launch.stream, launch.arguments, nullptr);
    if (result == 0) return;
    check(result, fmt::format("launch {} on {} blocks of {} threads", kernel_name(launch.kernel),
                              launch.blocks, launch.threads));
  }

 private:
  int ordinal_;
  std::string code_object_;  ///< HIP may keep pointing into it.
  std::vector<void*> kernels_;
};

/// Pinned memory has one address on the host and on every GPU. Like modules, it is never freed.
std::int32_t* new_status_word() {
  constexpr std::size_t kWords = 1024;
  static std::int32_t* page = nullptr;
  static std::size_t used = kWords;
  const std::scoped_lock lock(fork_safe_mutex<Hip>());
  if (used == kWords) {
    void* memory = nullptr;
    check(hip().allocate_pinned(&memory, kWords * sizeof *page, kPortableMappedCoherent),
          "allocate pinned memory");
    page = static_cast<std::int32_t*>(memory);
    used = 0;
  }
  page[used] = 0;
  return &page[used++];
}

class GpuDevice final : public Device {
 public:
  GpuDevice(int ordinal, DLDevice memory, bool is_synchronous)
      : ordinal_(ordinal), memory_(memory), is_synchronous_(is_synchronous) {}

  [[nodiscard]] DLDevice memory() const override { return memory_; }
  [[nodiscard]] std::int32_t* status() const override { return status_; }
  [[nodiscard]] bool is_synchronous() const override { return is_synchronous_; }

  void wait(void* stream) const override {
    const CurrentGpu current(ordinal_);
    check(hip().wait(stream), "finish its kernels");
  }

  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const override {
    const CurrentGpu current(ordinal_);
    void* memory = nullptr;
    check(hip().allocate(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return {static_cast<std::byte*>(memory), hip().free};
  }

  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override {
    const CurrentGpu current(ordinal_);
    check(hip().copy(to, from, bytes, kCopyByAddresses, stream), "copy a tensor");
  }

 private:
  int ordinal_;
  DLDevice memory_;
  bool is_synchronous_;
  std::int32_t* status_ = new_status_word();
};

}  // namespace

Gpu current_gpu() { return gpu_at(current_ordinal()); }

Gpu gpu_at(int ordinal) {
  Properties properties{};
  check(hip().properties(&properties, ordinal), fmt::format("describe GPU {}", ordinal));
  properties.name.back() = properties.architecture.back() = '\0';
  return {ordinal, properties.name.data(), properties.architecture.data(),
          properties.pageable_memory_access != 0};
}

std::shared_ptr<const Module> load_on_gpu(const Gpu& gpu, const std::string& code_object,
                                          int kernel_count) {
  static auto& loaded = *new std::map<std::pair<int, std::string>, std::shared_ptr<const Module>>;
  const std::pair key(gpu.ordinal, digest_parts({code_object}).hex());
  const std::scoped_lock lock(fork_safe_mutex<Hip>());
  std::shared_ptr<const Module>& module = loaded[key];
  if (!module) module = std::make_shared<const GpuModule>(gpu.ordinal, code_object, kernel_count);
  return module;
}

std::shared_ptr<const Device> as_device(const Gpu& gpu, DLDevice memory, bool is_synchronous) {
  const CurrentGpu current(gpu.ordinal);
  return std::make_shared<const GpuDevice>(gpu.ordinal, memory, is_synchronous);
}

}  // namespace braze
