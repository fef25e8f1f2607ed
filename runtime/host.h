#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/frozen.h"
#include "runtime/plan.h"

namespace braze::runtime {

/// The caller's side of one call of an executable. Every method runs on the calling thread and
/// outside any parallel region. All but the noexcept ones may throw, which ends the call.
class Host {
 public:
  struct Call {
    int id = 0;
    /// Views to read, valid until the last result() of this call has returned.
    std::span<const DLTensor> arguments;
    /// The positions of the results that will be asked for; the host may drop the others.
    std::span<const int> wanted;
    /// The host stores here the value of each symbol in HostStep::defines, in that order.
    std::span<std::int64_t> defined;
  };

  virtual ~Host() = default;

  /// Asked before anything else, for an input that has other strides or lies in other memory. Gives
  /// a copy that conforms to `layout` and lives until the call ends. Anything else is an error.
  virtual DLTensor copy_input(int /*index*/, const DLTensor& input, const Layout& /*layout*/) {
    return input;
  }
  /// Asked last, for each such copy that the steps have changed.
  virtual void copy_back(int /*index*/, const DLTensor& /*input*/, const DLTensor& /*copy*/) {}
  /// The values that follow from these inputs, if the host keeps any. Otherwise the frozen steps
  /// run for this call alone.
  virtual const FrozenValues* frozen_values(std::span<const DLTensor> /*inputs*/) {
    return nullptr;
  }

  /// Allocates output number `index`, which the host owns, and returns its first element's
  /// address (null will do if it is empty). Outputs whose layout depends on no host call are all
  /// allocated before begin_steps(), unless the host frees inputs.
  virtual void* allocate_output(int index, const Layout& layout) = 0;

  /// Whether the host gains from free_inputs(), as with the tensors saved for a backward pass.
  /// Outputs are then allocated late, so that they can take the same memory.
  [[nodiscard]] virtual bool frees_inputs() const { return false; }
  /// No later step uses these inputs. Some may never be named.
  virtual void free_inputs(std::span<const int> /*indices*/) {}

  /// These two are asked only for tensors on a GPU: the stream to run on, and memory that is free
  /// for its work until the call ends.
  virtual void* stream() { return nullptr; }
  virtual std::byte* allocate_on_device(std::int64_t /*bytes*/) {
    fail(ErrorKind::Unsupported, "this host has no memory on a GPU");
  }

  /// Runs the host's function `call.id`. These three are asked only if the graph has host calls.
  virtual void call(const Call& /*call*/) {
    fail(ErrorKind::Internal, "this host has no functions");
  }
  /// Asked once for each wanted result, right after call(). The tensor must conform to `layout`
  /// and share no memory with the arguments: where it does not, the host makes a copy that does.
  /// Its shape and strides are read at once; its data stays alive until release().
  virtual DLTensor result(int /*id*/, int /*index*/, const Layout& /*layout*/) { return {}; }
  /// No later step uses this result. When a call throws, the host frees the rest unasked.
  virtual void release(int /*id*/, int /*index*/) {}

  /// Asked now and then during a loop. It throws if the user wants the call to stop.
  virtual void check_interrupt() {}

  /// If so, each native step runs by itself between these two calls, as for a profiler's events.
  /// A step that throws is never left.
  [[nodiscard]] virtual bool watches_steps() const { return false; }
  virtual void enter_step(std::string_view /*name*/) {}
  virtual void leave_step() {}

  /// These two enclose all the steps, also when one throws. A Python host releases the GIL
  /// between them, and takes it again in each of the methods above.
  virtual void begin_steps() noexcept {}
  virtual void end_steps() noexcept {}
};

/// The address for a step to use: an empty tensor may have none, and gets a dummy.
void* usable_address(void* data);

/// Runs `step` on the host, and stores the symbols that it defines and the addresses of its
/// results. A result that breaks the rules of Host::result is an error.
void run_host_step(const Plan& plan, const PlannedStep& step, Host& host, std::span<void*> buffers,
                   std::span<std::int64_t> symbols);

}  // namespace braze::runtime
