#include "codegen_gpu/launch_step.h"

#include <algorithm>

namespace braze {
namespace {

using Kind = KernelArgument::Kind;

class BoundLaunch final : public BoundStep {
 public:
  BoundLaunch(const GpuKernel& kernel, std::shared_ptr<const Module> module, int number,
              std::span<const std::int64_t> symbols)
      : module_(std::move(module)),
        grid_(kernel.grid(symbols)),
        launch_{number, static_cast<std::uint32_t>(std::min(grid_.blocks, kMostBlocks)),
                static_cast<std::uint32_t>(kernel.threads),
                static_cast<std::uint32_t>(grid_.lds_bytes)} {
    for (const KernelArgument& argument : kernel.arguments) {
      arguments_.push_back({argument.kind, argument.buffer, argument.number.evaluate(symbols)});
    }
  }

  [[nodiscard]] Work work() const override {
    return {.units = grid_.blocks > 0 ? 1 : 0,
            .scratch_bytes = static_cast<std::size_t>(grid_.scratch_bytes),
            .self_threaded = true};
  }

  void run(const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/,
           std::byte* scratch) const override {
    thread_local std::vector<std::int64_t> values;
    thread_local std::vector<void*> addresses;
    values.resize(arguments_.size());
    addresses.resize(arguments_.size());
    Launch launch = launch_;
    launch.arguments = addresses.data();
    launch.stream = frame.stream;
    for (int pass = 0; pass < grid_.passes; ++pass) {
      for (std::size_t k = 0; k < arguments_.size(); ++k) {
        values[k] =
            value_of(arguments_[k], frame, grid_.scratch_bytes > 0 ? scratch : nullptr, pass);
        addresses[k] = &values[k];
      }
      module_->launch(launch);
    }
  }

 private:
  struct Argument {
    Kind kind;
    BufferId buffer;
    std::int64_t number;
  };

  static std::int64_t value_of(const Argument& argument, const Frame& frame, std::byte* scratch,
                               int pass) {
    switch (argument.kind) {
      case Kind::Buffer:
        return reinterpret_cast<std::int64_t>(frame.buffers[argument.buffer]) + argument.number;
      case Kind::Status:
        return reinterpret_cast<std::int64_t>(frame.status);
      case Kind::Scratch:
        return reinterpret_cast<std::int64_t>(scratch);
      case Kind::Pass:
        return pass;
      case Kind::Number:
        break;
    }
    return argument.number;
  }

  std::shared_ptr<const Module> module_;
  GridSize grid_;
  Launch launch_;
  std::vector<Argument> arguments_;
};

}  // namespace

std::shared_ptr<const Step> launch_step(GpuKernel kernel, std::shared_ptr<const Module> module,
                                        int number) {
  return make_step([kernel = std::move(kernel), module = std::move(module), number](
                       std::span<const std::int64_t> symbols, int /*threads*/) {
    return std::make_unique<BoundLaunch>(kernel, module, number, symbols);
  });
}

}  // namespace braze
