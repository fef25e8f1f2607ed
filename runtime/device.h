#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace braze::runtime {

/// How one call learns whether the checks in its kernels have passed, without waiting for the
/// kernels that follow them.
class FaultWatch {
 public:
  virtual ~FaultWatch() = default;

  /// For Frame::device_status.
  [[nodiscard]] virtual std::int32_t* status() const = 0;
  /// Comes right after the launch of a kernel that has checks.
  virtual void follow_checks() = 0;
  /// Waits for those kernels, and returns the status that they have left.
  virtual std::int32_t wait_for_checks() = 0;
};

/// A GPU that a plan's steps put their work on. That work may still run when a step has returned.
class Device {
 public:
  virtual ~Device() = default;

  /// Where the tensors are: on this device, or in host memory that it can reach.
  [[nodiscard]] virtual DLDevice memory() const = 0;
  /// Whether calls wait for their work, even if the tensors are on the device.
  [[nodiscard]] virtual bool is_synchronous() const = 0;
  /// Null while the stream is being captured, as no call will be there when its kernels run.
  [[nodiscard]] virtual std::unique_ptr<FaultWatch> watch_faults(void* stream) const = 0;

  virtual void wait(void* stream) const = 0;
  /// For callers that have no allocator of their own. Freeing it waits for the device.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) const = 0;
  /// In the stream's order. Either end may be in host memory.
  virtual void copy(void* to, const void* from, std::size_t bytes, void* stream) const = 0;
};

}  // namespace braze::runtime
