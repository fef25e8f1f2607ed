#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/storage.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace braze::runtime {

/// A call back to the host for an op that braze does not compile.
struct HostStep {
  int id = 0;
  std::vector<TensorRef> arguments;  ///< The host only reads these.
  /// HostResult buffers; each one's `index` says which returned tensor it is. Unused results have
  /// no buffer.
  std::vector<BufferId> results;
  std::vector<int> defines;  ///< Symbols that this call gives values to.
};

struct PlannedStep {
  std::string description;
  std::variant<Step, HostStep> action;
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  bool has_checks = false;
  bool is_control_flow = false;
};

/// The error that a failed Assert raises.
struct Fault {
  ErrorKind kind = ErrorKind::Runtime;
  std::string message;
};

/// Everything an executable is made from. Steps run in order, and none starts after a fault. On a
/// device, that holds only for those that change an input.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Lifetime> lifetimes;  ///< By BufferId.
  std::vector<PlannedStep> steps;
  /// They fill the Frozen buffers, and use no symbol and no host.
  std::vector<PlannedStep> frozen_steps;
  std::vector<Fault> faults;
  int symbol_count = 0;
  std::shared_ptr<const Device> device;  ///< Null if the steps do their work themselves.

  [[nodiscard]] DLDevice memory() const { return device ? device->memory() : DLDevice{kDLCPU, 0}; }
  [[nodiscard]] bool has_device_memory() const { return memory().device_type != kDLCPU; }
};

/// By BufferId, as positions in `steps`.
std::vector<Lifetime> lifetimes_in(std::span<const PlannedStep> steps,
                                   std::span<const Buffer> buffers);

}  // namespace braze::runtime
