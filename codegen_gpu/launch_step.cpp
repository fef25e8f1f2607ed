#include "codegen_gpu/launch_step.h"

#include <algorithm>
#include <mutex>

namespace braze::codegen_gpu {
namespace {

using Kind = KernelArgument::Kind;

/// What all bindings of a step share.
struct Variants {
  explicit Variants(LoadedKernel loaded) : usual(std::move(loaded)) {}

  const Module& unaligned() {
    const std::scoped_lock lock(mutex_);
    if (!unaligned_) unaligned_ = usual.load_unaligned();
    return *unaligned_;
  }

  const LoadedKernel usual;

 private:
  std::mutex mutex_;
  std::shared_ptr<const Module> unaligned_;
};

class BoundLaunch {
 public:
  BoundLaunch(const GpuKernel& kernel, std::shared_ptr<Variants> variants,
              std::span<const std::int64_t> symbols)
      : variants_(std::move(variants)), grid_(kernel.grid(symbols)), threads_(kernel.threads) {
    std::erase_if(grid_.passes, [](const Pass& pass) { return pass.blocks <= 0; });
    for (const KernelArgument& argument : kernel.arguments)
      arguments_.push_back({argument.kind, argument.buffer, argument.number.evaluate(symbols)});
  }

  [[nodiscard]] BoundStep::Work work() const {
    return {.units = grid_.passes.empty() ? 0 : 1,
            .scratch_bytes = static_cast<std::size_t>(grid_.scratch_bytes),
            .self_threaded = true};
  }

  void operator()(const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/,
                  std::byte* scratch) const {
    thread_local std::vector<std::int64_t> values;
    thread_local std::vector<void*> addresses;
    values.resize(arguments_.size());
    addresses.resize(arguments_.size());
    for (const Pass& pass : grid_.passes) {
      bool is_aligned = true;
      for (std::size_t k = 0; k < arguments_.size(); ++k) {
        values[k] =
            value_of(arguments_[k], frame, grid_.scratch_bytes > 0 ? scratch : nullptr, pass);
        addresses[k] = &values[k];
        is_aligned &= arguments_[k].kind != Kind::Buffer || values[k] % kPointerAlignment == 0;
      }
      const LoadedKernel& usual = variants_->usual;
      const bool is_usual = is_aligned || !usual.load_unaligned;
      (is_usual ? *usual.module : variants_->unaligned())
          .launch({is_usual ? usual.number : 0,
                   static_cast<std::uint32_t>(std::min(pass.blocks, pass.most_at_once)), threads_,
                   static_cast<std::uint32_t>(grid_.lds_bytes), addresses.data(), frame.stream});
    }
  }

 private:
  struct Argument {
    Kind kind;
    BufferId buffer;
    std::int64_t number;
  };

  static std::int64_t value_of(const Argument& argument, const Frame& frame, std::byte* scratch,
                               const Pass& pass) {
    switch (argument.kind) {
      case Kind::Buffer:
        return reinterpret_cast<std::int64_t>(frame.buffers[argument.buffer]) + argument.number;
      case Kind::Status:
        return reinterpret_cast<std::int64_t>(frame.device_status);
      case Kind::Scratch:
        return reinterpret_cast<std::int64_t>(scratch);
      case Kind::Blocks:
        return pass.blocks;
      case Kind::OfPass:
        return pass.numbers[argument.number];
      case Kind::Number:
        break;
    }
    return argument.number;
  }

  std::shared_ptr<Variants> variants_;
  Grid grid_;
  std::uint32_t threads_;
  std::vector<Argument> arguments_;
};

}  // namespace

Step launch_step(GpuKernel kernel, LoadedKernel loaded) {
  return [kernel = std::move(kernel), variants = std::make_shared<Variants>(std::move(loaded))](
             std::span<const std::int64_t> symbols, int /*threads*/) {
    const BoundLaunch launch(kernel, variants, symbols);
    return BoundStep{launch.work(), launch};
  };
}

}  // namespace braze::codegen_gpu
