#include "codegen_cpu/library/gemm/timing.h"

#include <cpuid.h>
#include <fmt/ranges.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>

#include "codegen_cpu/library/gemm/step.h"
#include "codegen_cpu/library/steps.h"
#include "runtime/arena.h"
#include "runtime/scratch_pool.h"
#include "runtime/team.h"
#include "support/log.h"
#include "support/version.h"

namespace braze::codegen_cpu {
namespace {

constexpr int kLeastRounds = 5;
constexpr int kMostRounds = 41;
constexpr double kBudgetSeconds = 0.1;
/// oneDNN takes no epilogue, which costs another pass over the result.
constexpr double kPassBytesPerSecond = 1e10;

enum Slot : BufferId { kLeft, kRight, kOut, kPacked };  // NOLINT(performance-enum-size)

/// The family, model and stepping.
unsigned processor_signature() {
  std::array<unsigned, 4> registers{};
  __cpuid(1, registers[0], registers[1], registers[2], registers[3]);
  return registers[0];
}

/// One GEMM on memory of its own.
class Bench {
 public:
  Bench(GemmCall call, std::span<const std::int64_t> hints,
        std::span<const GemmAlgorithm> algorithms, Prepacking prepacking, Isa isa)
      : call_(std::move(call)),
        hints_(hints.begin(), hints.end()),
        packs_once_(prepacking == Prepacking::Once),
        isa_(isa) {
    for (TensorRef* tensor : {&call_.left, &call_.right, &call_.out}) {
      tensor->buffer = static_cast<BufferId>(buffers_.size());
      tensor->offset = 0;
      add_buffer(Operand(*tensor, hints).byte_span() / 4);
    }
    const GemmProblem problem(call_, hints);
    if (call_.conv && packs_once_) {
      library_conv_ =
          packed_conv_steps(call_.left, call_.right, call_.out, *call_.conv, hints, kPacked);
    }
    std::int64_t packed = library_conv_ ? library_conv_->floats : 0;
    for (const GemmAlgorithm algorithm : algorithms) {
      if (algorithm.prepacked)
        packed =
            std::max(packed, problem.all_packed_floats(algorithm.method, gemm_kernel(call_, isa)));
    }
    add_buffer(packed);
  }

  /// The tasks of one call. Weights that are packed once hold made-up data already.
  [[nodiscard]] std::vector<Task> tasks_for(std::optional<GemmAlgorithm> algorithm) const {
    std::vector<Task> tasks;
    const auto add = [&](const Step& step) {
      tasks.emplace_back(step(hints_, threads_), 0, threads_);
    };
    if (!algorithm) {
      add(library_conv_ ? library_conv_->conv
                        : conv_step(call_.left, call_.right, call_.out, call_.conv.value()));
      return tasks;
    }
    const GemmSettings settings{isa_, algorithm, algorithm->prepacked ? kPacked : -1};
    if (algorithm->prepacked && !packs_once_) add(packing_step(call_, settings, hints_));
    add(gemm_step(call_, settings, std::nullopt));
    return tasks;
  }

  [[nodiscard]] double seconds_of(std::span<const Task> tasks) const {
    const Task& gemm = tasks.back();
    const int team = std::ranges::max_element(tasks, {}, &Task::threads)->threads;
    const Scratch scratch(gemm.scratch_per_thread * team);
    std::int32_t status = 0;
    const auto start = std::chrono::steady_clock::now();
    run_tasks(tasks, team, {buffers_.data(), hints_.data(), &status}, scratch.data());
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    const auto out_bytes = static_cast<double>(Operand(call_.out, hints_).byte_span());
    return took.count() + (gemm.self_threaded ? out_bytes / kPassBytesPerSecond : 0);
  }

 private:
  void add_buffer(std::int64_t floats) {
    auto* data = reinterpret_cast<float*>(memory_.emplace_back(aligned_size(floats * 4)).data());
    std::fill_n(data, floats, 0.5F);
    buffers_.push_back(data);
  }

  GemmCall call_;
  std::vector<std::int64_t> hints_;
  bool packs_once_;
  std::optional<PackedConv> library_conv_;
  Isa isa_;
  int threads_ = omp_get_max_threads();
  std::vector<Scratch> memory_;
  std::vector<void*> buffers_;
};

/// Candidates take turns, so that a change in the machine's speed meets them all.
void measure(const Bench& bench, std::span<Timing> timings) {
  std::vector<std::vector<Task>> candidates;
  for (const Timing& timing : timings) candidates.push_back(bench.tasks_for(timing.algorithm));
  std::vector<std::vector<double>> samples(timings.size());
  double spent = 0;
  for (int round = 0; round < kLeastRounds || (round < kMostRounds && spent < kBudgetSeconds);
       ++round) {
    for (std::size_t k = 0; k < timings.size(); ++k) {
      spent += samples[k].emplace_back(bench.seconds_of(candidates[k]));
    }
  }
  for (std::size_t k = 0; k < timings.size(); ++k) {
    std::ranges::sort(samples[k]);
    timings[k].seconds = samples[k][samples[k].size() / 2];
  }
}

bool read_seconds(const std::optional<std::string>& stored, std::span<Timing> timings) {
  std::istringstream in(stored.value_or(""));
  in.imbue(std::locale::classic());
  for (Timing& timing : timings) in >> timing.seconds;
  return !in.fail();
}

}  // namespace

std::vector<Timing> time_gemm(GemmCall call, std::span<const std::int64_t> hints,
                              std::span<const GemmAlgorithm> algorithms, Prepacking prepacking,
                              Isa isa, const std::string& description,
                              const cache::CodeStore* cache) {
  std::vector<Timing> timings;
  std::string context =
      fmt::format("{} {} {:x} {} {}", build_id(), name(isa), processor_signature(),
                  Operand(call.left, hints).sizes, Operand(call.right, hints).sizes);
  for (const GemmAlgorithm algorithm : algorithms) {
    timings.push_back({algorithm});
    context += name(algorithm);
  }
  if (call.conv) timings.emplace_back();
  const Digest key = digest_parts({"timing", context, description});
  if (cache == nullptr || !read_seconds(cache->get(key), timings)) {
    log_info("autotune", "timing {} candidates for {}", timings.size(), description);
    measure(Bench(std::move(call), hints, algorithms, prepacking, isa), timings);
    std::string stored;
    for (const Timing& timing : timings) stored += fmt::format("{}\n", timing.seconds);
    if (cache != nullptr) {
      cache->put(key, {.kind = "timing", .description = description, .isa = std::string(name(isa))},
                 stored);
    }
  }
  std::ranges::stable_sort(timings, {}, &Timing::seconds);
  return timings;
}

}  // namespace braze::codegen_cpu
