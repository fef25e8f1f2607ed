#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/tensor.h"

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

  /// Runs the host's function `call.id`.
  virtual void call(const Call& call) = 0;
  /// Asked once for each wanted result, right after call(). The tensor must conform to `layout`
  /// and share no memory with the arguments: where it does not, the host makes a copy that does.
  /// Its shape and strides are read at once; its data stays alive until release().
  virtual DLTensor result(int id, int index, const Layout& layout) = 0;
  /// No later step uses this result. When a call throws, the host frees the rest unasked.
  virtual void release(int id, int index) = 0;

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

}  // namespace braze::runtime
