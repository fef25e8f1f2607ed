#include "runtime/control_flow.h"

#include <chrono>
#include <cstring>

#include "runtime/arena.h"

namespace braze::runtime {
namespace {

constexpr std::chrono::milliseconds kInterruptPeriod(50);

/// Tensors at known sizes.
class Operands {
 public:
  Operands(std::span<const TensorRef> refs, std::span<const std::int64_t> symbols) {
    for (const TensorRef& ref : refs) {
      const Layout& layout = layouts.emplace_back(evaluate_layout(ref.type, ref.strides, symbols));
      places_.emplace_back(
          ref.buffer, layout.empty() ? 0 : ref.offset.evaluate(symbols) * byte_size(layout.dtype));
    }
  }

  [[nodiscard]] void* address(std::size_t k, const Frame& frame) const {
    return static_cast<std::byte*>(frame.buffers[places_[k].first]) + places_[k].second;
  }
  [[nodiscard]] void* slice_address(std::size_t k, std::int64_t position,
                                    const Frame& frame) const {
    const Layout& layout = layouts[k];
    return static_cast<std::byte*>(address(k, frame)) +
           (layout.empty() ? 0 : position * layout.strides[0] * byte_size(layout.dtype));
  }
  [[nodiscard]] std::vector<void*> addresses(const Frame& frame) const {
    std::vector<void*> all(layouts.size());
    for (std::size_t k = 0; k < all.size(); ++k) all[k] = address(k, frame);
    return all;
  }
  [[nodiscard]] std::vector<DLTensor> views(const Frame& frame, DLDevice memory) const {
    std::vector<DLTensor> all(layouts.size());
    for (std::size_t k = 0; k < all.size(); ++k)
      all[k] = view_of(layouts[k], address(k, frame), memory);
    return all;
  }

  std::vector<Layout> layouts;

 private:
  std::vector<std::pair<BufferId, std::int64_t>> places_;
};

/// The host of the inner executables, for one run of a step.
class InnerHost final : public Host {
 public:
  InnerHost(const Frame& frame, const Plan& plan, int threads)
      : frame_(frame), plan_(plan), threads_(threads) {}

  void run(const Executable& executable, std::span<const DLTensor> inputs,
           std::span<void* const> outputs) {
    outputs_ = outputs;
    taken_ = 0;
    executable.run(inputs, {frame_.symbols, static_cast<std::size_t>(plan_.symbol_count)}, *this,
                   threads_);
  }

  [[nodiscard]] bool is_true(const void* flag) const {
    if (!plan_.device) return *static_cast<const std::uint8_t*>(flag) != 0;
    std::uint8_t value = 0;
    copy(&value, flag, 1);
    plan_.device->wait(frame_.stream);
    return value != 0;
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    if (plan_.has_device_memory()) return plan_.device->copy(to, from, bytes, frame_.stream);
    if (plan_.device) plan_.device->wait(frame_.stream);
    std::memcpy(to, from, bytes);
  }

  void* allocate_output(int index, const Layout& /*layout*/) override { return outputs_[index]; }
  const FrozenValues* frozen_values(std::span<const DLTensor> /*inputs*/) override {
    return frozen;
  }
  void* stream() override { return frame_.stream; }
  void check_interrupt() override { frame_.host->check_interrupt(); }

  /// The outer host frees nothing until its call ends, so each run takes the same memory again.
  std::byte* allocate_on_device(std::int64_t bytes) override {
    if (taken_ == memory_.size()) memory_.emplace_back();
    std::span<std::byte>& block = memory_[taken_++];
    if (std::ssize(block) < bytes)
      block = {frame_.host->allocate_on_device(bytes), static_cast<std::size_t>(bytes)};
    return block.data();
  }

  const FrozenValues* frozen = nullptr;

 private:
  const Frame& frame_;
  const Plan& plan_;
  int threads_;
  std::span<void* const> outputs_;
  std::vector<std::span<std::byte>> memory_;
  std::size_t taken_ = 0;
};

/// What a loop carries. Its body writes the first results and a spare copy of them in turn.
class Carried {
 public:
  static std::size_t spare_bytes(const Operands& results, std::size_t count) {
    std::size_t bytes = 0;
    for (std::size_t k = 0; k < count; ++k) bytes += aligned_size(results.layouts[k].byte_span());
    return bytes;
  }

  Carried(const Operands& results, std::size_t count, const Frame& frame, std::byte* spare)
      : outputs(results.addresses(frame)), results_(results), frame_(frame) {
    for (std::size_t k = 0; k < count; ++k)
      spare_.push_back(std::exchange(spare, spare + aligned_size(results.layouts[k].byte_span())));
  }

  /// After a run of the body, makes its outputs the next inputs.
  void advance(std::span<DLTensor> inputs, InnerHost& host) {
    for (std::size_t k = 0; k < spare_.size(); ++k) {
      inputs[k].data = outputs[k];
      std::swap(outputs[k], spare_[k]);
    }
    if (const auto now = std::chrono::steady_clock::now(); now - polled_ > kInterruptPeriod) {
      host.check_interrupt();
      polled_ = now;
    }
  }

  void finish(std::span<const DLTensor> inputs, const InnerHost& host) const {
    for (std::size_t k = 0; k < spare_.size(); ++k) {
      void* result = results_.address(k, frame_);
      if (inputs[k].data != result && !results_.layouts[k].empty())
        host.copy(result, inputs[k].data, results_.layouts[k].byte_span());
    }
  }

  std::vector<void*> outputs;

 private:
  const Operands& results_;
  const Frame& frame_;
  std::vector<void*> spare_;
  std::chrono::steady_clock::time_point polled_ = std::chrono::steady_clock::now();
};

/// `scratch` has the condition's flag, and then the spare copy.
void run_while(const ControlFlow& flow, const Operands& arguments, const Operands& results,
               const Frame& frame, int threads, std::byte* scratch) {
  const Plan& plan = flow.first->plan();
  InnerHost host(frame, plan, threads);
  std::vector<DLTensor> inputs = arguments.views(frame, plan.memory());
  Carried carried(results, results.layouts.size(), frame, scratch + kCacheLine);
  void* const flag = scratch;
  for (host.run(*flow.first, inputs, {&flag, 1}); host.is_true(flag);
       host.run(*flow.first, inputs, {&flag, 1})) {
    host.run(*flow.second, inputs, carried.outputs);
    carried.advance(inputs, host);
  }
  carried.finish(inputs, host);
}

void run_for(const Executable& body, const node::For& loop, const Operands& arguments,
             const Operands& results, const Frame& frame, int threads, std::byte* scratch) {
  InnerHost host(frame, body.plan(), threads);
  std::vector<DLTensor> inputs = arguments.views(frame, body.plan().memory());
  Carried carried(results, loop.carried, frame, scratch);
  for (DLTensor& slice : std::span(inputs).subspan(loop.carried, loop.scanned)) {
    --slice.ndim;
    ++slice.shape;
    ++slice.strides;
  }
  FrozenValues invariants;
  if (!body.plan().frozen_steps.empty()) {
    invariants = body.freezer().compute_briefly(inputs, threads, frame.stream);
    host.frozen = &invariants;
  }
  const std::int64_t length = arguments.layouts[loop.carried].sizes[0];
  for (std::int64_t step = 0; step < length; ++step) {
    const std::int64_t position = loop.reverse ? length - 1 - step : step;
    for (int k = loop.carried; k < loop.carried + loop.scanned; ++k)
      inputs[k].data = arguments.slice_address(k, position, frame);
    for (std::size_t k = loop.carried; k < carried.outputs.size(); ++k)
      carried.outputs[k] = results.slice_address(k, position, frame);
    host.run(body, inputs, carried.outputs);
    carried.advance(inputs, host);
  }
  carried.finish(inputs, host);
}

}  // namespace

Step cond_step(ControlFlow flow) {
  return [flow = std::move(flow)](std::span<const std::int64_t> symbols, int threads) {
    return BoundStep{
        {.self_threaded = true},
        [flow, threads, arguments = Operands(flow.arguments, symbols),
         results = Operands(flow.results, symbols)](const Frame& frame, std::int64_t /*begin*/,
                                                    std::int64_t /*end*/, std::byte* /*scratch*/) {
          const Plan& plan = flow.first->plan();
          InnerHost host(frame, plan, threads);
          const std::vector<DLTensor> inputs = arguments.views(frame, plan.memory());
          host.run(host.is_true(inputs[0].data) ? *flow.first : *flow.second,
                   std::span(inputs).subspan(1), results.addresses(frame));
        }};
  };
}

Step while_step(ControlFlow flow) {
  return [flow = std::move(flow)](std::span<const std::int64_t> symbols, int threads) {
    const Operands results(flow.results, symbols);
    const std::size_t scratch_bytes =
        kCacheLine + Carried::spare_bytes(results, flow.results.size());
    return BoundStep{
        {.scratch_bytes = scratch_bytes, .self_threaded = true},
        [=, arguments = Operands(flow.arguments, symbols)](
            const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/, std::byte* scratch) {
          run_while(flow, arguments, results, frame, threads, scratch);
        }};
  };
}

Step for_step(ControlFlow flow, const node::For& loop) {
  return [flow = std::move(flow), loop](std::span<const std::int64_t> symbols, int threads) {
    const Operands results(flow.results, symbols);
    return BoundStep{
        {.scratch_bytes = Carried::spare_bytes(results, loop.carried), .self_threaded = true},
        [=, arguments = Operands(flow.arguments, symbols)](
            const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/, std::byte* scratch) {
          run_for(*flow.first, loop, arguments, results, frame, threads, scratch);
        }};
  };
}

}  // namespace braze::runtime
