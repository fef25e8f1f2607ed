#include "codegen_gpu/autotuner.h"

#include <fmt/ranges.h>

#include <chrono>
#include <limits>
#include <nlohmann/json.hpp>

#include "codegen_gpu/launch_step.h"
#include "runtime/tensor.h"
#include "support/log.h"
#include "support/version.h"

namespace braze::codegen_gpu {
namespace {

constexpr int kRounds = 3;
/// Launches in a row, so that waiting for the last is a small part of their time.
constexpr int kMostLaunches = 16;
constexpr double kSampleSeconds = 0.002;
/// A smaller gain over the first candidate is noise.
constexpr double kLeastGain = 1.03;

std::shared_ptr<std::byte> zeros(const Gpu& gpu, std::int64_t bytes) {
  constexpr std::int64_t kPiece = 1 << 24;
  const std::vector<std::byte> source(std::min(bytes, kPiece));
  auto memory = gpu.allocate(std::max<std::int64_t>(bytes, 1));
  for (std::int64_t at = 0; at < bytes; at += kPiece)
    gpu.copy(memory.get() + at, source.data(), std::min(bytes - at, kPiece), nullptr);
  gpu.wait(nullptr);
  return memory;
}

}  // namespace

std::vector<double> Autotuner::measure(const Candidates& candidates) const {
  const CompiledKernels compiled = compiler_.compile(candidates, {});
  const std::shared_ptr<const Module> module = gpu_.load(compiled.object, compiled.count);
  std::vector<std::shared_ptr<std::byte>> owners;
  std::vector<void*> buffers(program_.buffers.size());
  for (const KernelArgument& argument : candidates[0].arguments) {
    if (argument.kind != KernelArgument::Kind::Buffer || buffers[argument.buffer]) continue;
    const Buffer& buffer = program_.buffers[argument.buffer];
    const Layout layout = evaluate_layout(buffer.type, buffer.strides, program_.hints);
    buffers[argument.buffer] = owners.emplace_back(zeros(gpu_, layout.byte_span())).get();
  }
  // Zeros may fail a check, which must not stop the GPU.
  void* status = owners.emplace_back(zeros(gpu_, sizeof(std::int32_t))).get();
  const Frame frame{.buffers = buffers.data(), .device_status = static_cast<std::int32_t*>(status)};

  std::vector<BoundStep> steps;
  std::size_t scratch_bytes = 1;
  for (std::size_t k = 0; k < candidates.size(); ++k) {
    steps.push_back(launch_step(candidates[k], {module, compiled.numbers[k]})(program_.hints, 1));
    scratch_bytes = std::max(scratch_bytes, steps.back().work.scratch_bytes);
  }
  const auto scratch = gpu_.allocate(scratch_bytes);

  // Candidates take turns, so that a change in the GPU's clock meets them all.
  std::vector<double> best(steps.size(), std::numeric_limits<double>::infinity());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t k = 0; k < steps.size(); ++k) {
      const auto launches =
          static_cast<int>(std::clamp<double>(kSampleSeconds / best[k], 1, kMostLaunches));
      const auto start = std::chrono::steady_clock::now();
      for (int launch = 0; launch < launches; ++launch) steps[k].run(frame, 0, 1, scratch.get());
      gpu_.wait(nullptr);
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      best[k] = std::min(best[k], took.count() / launches);
    }
  }
  return best;
}

GpuKernel Autotuner::fastest(Candidates candidates, const std::string& name) {
  // Only the kernels for aligned pointers are compiled here.
  const bool is_aligned = std::ranges::all_of(candidates[0].arguments, [&](const auto& argument) {
    return argument.kind != KernelArgument::Kind::Buffer ||
           argument.number.evaluate(program_.hints) % kPointerAlignment == 0;
  });
  if (candidates.size() == 1 || (gpu_.architecture().needs_aligned_vectors && !is_aligned))
    return std::move(candidates[0]);

  std::string context =
      fmt::format("{} {} {} {}", build_id(), gpu_.name(), gpu_.architecture().id, program_.hints);
  for (const GpuKernel& candidate : candidates) context += source_of(candidate, 0);
  const Digest key = digest_parts({"timing", context});
  std::vector<double>& seconds = known_[key.hex()];
  if (const auto stored = seconds.empty() && cache_ != nullptr ? cache_->get(key) : std::nullopt)
    nlohmann::json::parse(*stored).get_to(seconds);
  if (seconds.size() != candidates.size()) {
    log_info("autotune", "timing {} candidates for {}", candidates.size(), name);
    seconds = measure(candidates);
    if (cache_ != nullptr) {
      cache_->put(key, {.kind = "timing", .description = name, .isa = gpu_.architecture().id},
                  nlohmann::json(seconds).dump());
    }
  }

  const auto [least, most] = std::ranges::minmax_element(seconds);
  const std::size_t winner = seconds[0] < *least * kLeastGain ? 0 : least - seconds.begin();
  GpuKernel kernel = std::move(candidates[winner]);
  kernel.schedule += fmt::format("; {:.1f} us when timed, the slowest of {} took {:.1f} us",
                                 seconds[winner] * 1e6, seconds.size(), *most * 1e6);
  return kernel;
}

}  // namespace braze::codegen_gpu
