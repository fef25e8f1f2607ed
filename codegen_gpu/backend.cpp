#include "codegen_gpu/backend.h"

#include <set>

#include "codegen_gpu/autotuner.h"
#include "codegen_gpu/launch_step.h"
#include "codegen_gpu/passes/passes.h"
#include "graph/passes/passes.h"
#include "lowering/ir/printer.h"
#include "lowering/passes/passes.h"

namespace braze::codegen_gpu {
namespace {

constexpr std::size_t kTimedCandidates = 6;

std::string describe(const Resources& resources, std::int64_t lds_bytes, int threads,
                     const Architecture& architecture) {
  return fmt::format(
      "{} registers, {} spilled, {} B private, {} B of LDS, occupancy {} of {} waves",
      resources.vector_registers, resources.spilled_registers, resources.private_bytes, lds_bytes,
      architecture.occupancy(resources.vector_registers, lds_bytes, threads),
      architecture.most_waves);
}

}  // namespace

struct GpuBackend::Built {
  std::vector<GpuKernel> kernels;
  std::vector<std::size_t> steps;  ///< The program's step for each.
  CompiledKernels compiled;
};

Graph GpuBackend::adapt_graph(Graph graph) const {
  // No kernel takes 8-bit activations.
  graph =
      quantize_layers(std::move(graph), {settings_.quantize.bits, settings_.quantize.in_groups});
  // A call waits for its checks, so it should have the rest of its kernels queued behind them.
  return check_inputs_first(rewrite_gemms(expand_cpu_calls(std::move(graph))));
}

Tuning GpuBackend::tuning() const {
  return {.enough_rows = 2.0 * target_.architecture.compute_units,
          .channels_last_filters = true,
          .merges_steps = false,
          .has_prologues = false,
          .gpu_threads = target_.architecture.enough_threads()};
}

bool GpuBackend::takes_epilogue(const Call& call, const Program& /*program*/) {
  return is_any_gemm(call.callee);
}

void GpuBackend::adapt_loops(Program& program) const {
  elect_last_writers(program, target_.architecture.enough_threads());
}

GpuBackend::Built GpuBackend::build(const Program& program,
                                    std::span<const std::string> names) const {
  Built built;
  std::optional<Autotuner> autotuner;
  if (settings_.autotune && target_.gpu)
    autotuner.emplace(*target_.driver, *target_.gpu, program, cache_);
  for (std::size_t step = 0; step < program.steps.size(); ++step) {
    const bool is_timed = autotuner && !is_frozen(program.steps[step], program);
    Candidates candidates =
        emit_step(program.steps[step], {program, target_.architecture, settings_.deterministic,
                                        settings_.tf32, is_timed ? kTimedCandidates : 1});
    if (candidates.empty()) continue;
    built.kernels.push_back(is_timed ? autotuner->fastest(std::move(candidates), names[step])
                                     : std::move(candidates[0]));
    built.steps.push_back(step);
  }
  if (built.kernels.empty()) return built;

  cache::EntryLabel label{
      {},
      fmt::format("{} and {} more", names[built.steps[0]], built.steps.size() - 1),
      {},
      0,
      describe_origins(program.steps, program)};
  label.details["loops"] = to_string(program);
  built.compiled = compiler_.compile(built.kernels, std::move(label));
  const std::map<std::string, Resources> resources =
      target_.driver->resources(built.compiled.object);
  for (std::size_t k = 0; k < built.kernels.size(); ++k) {
    GpuKernel& kernel = built.kernels[k];
    const auto used = resources.find(kernel_name(built.compiled.numbers[k]));
    if (used == resources.end()) continue;
    kernel.schedule += "; " + describe(used->second, kernel.grid(program.hints).lds_bytes,
                                       kernel.threads, target_.architecture);
  }
  return built;
}

std::function<std::shared_ptr<const Module>()> GpuBackend::unaligned_loader(
    const GpuKernel& kernel, const std::string& name) const {
  if (!target_.architecture.needs_aligned_vectors) return nullptr;
  return [kernel, name, target = target_, cache = settings_.later_cache] {
    const ProgramCompiler compiler(*target.driver, target.architecture, cache.get(), true);
    const cache::EntryLabel label{{}, name + ", for unaligned tensors", {}};
    return target.gpu->load(compiler.compile({&kernel, 1}, label).object, 1);
  };
}

Code GpuBackend::generate(const Program& program, std::span<const std::string> names) {
  Built built = build(program, names);
  const CompiledKernels& compiled = built.compiled;
  Code code{empty_plan(program), std::vector<StepNotes>(program.steps.size()), compiled.counts};
  Plan& plan = code.plan;
  plan.device = target_.gpu;
  const auto module =
      compiled.count > 0 ? target_.gpu->load(compiled.object, compiled.count) : nullptr;
  for (std::size_t step = 0, k = 0; step < program.steps.size(); ++step) {
    const bool frozen = is_frozen(program.steps[step], program);
    std::vector<PlannedStep>& steps = frozen ? plan.frozen_steps : plan.steps;
    steps.push_back(planned_step(program.steps[step], names[step]));
    code.notes[step].position = static_cast<int>(steps.size()) - 1;
    if (k == built.steps.size() || built.steps[k] != step) continue;
    GpuKernel& kernel = built.kernels[k];
    LoadedKernel loaded{module, compiled.numbers[k++], unaligned_loader(kernel, names[step])};
    if (!frozen)
      code.notes[step] = {kernel.kind,
                          kernel.schedule,
                          {source_of(kernel, loaded.number)},
                          code.notes[step].position};
    steps.back().action = launch_step(std::move(kernel), std::move(loaded));
  }
  plan.lifetimes = lifetimes_in(plan.steps, plan.buffers);
  return code;
}

std::string GpuBackend::listing(const Program& program, std::span<const std::string> names,
                                Listing form) {
  const Built built = build(program, names);
  std::map<std::string, std::string> assembly;
  if (form == Listing::Assembly && !built.kernels.empty())
    assembly = target_.driver->assembly(built.compiled.object, target_.architecture);
  std::string text = form == Listing::Source ? prelude() : "";
  std::set<int> listed;
  for (std::size_t k = 0; k < built.kernels.size(); ++k) {
    const GpuKernel& kernel = built.kernels[k];
    const int number = built.compiled.numbers[k];
    text += fmt::format("// step {}, {}, {}: {}\n", built.steps[k], kernel.kind,
                        kernel_name(number), kernel.schedule);
    if (!listed.insert(number).second) continue;
    text +=
        (form == Listing::Source ? source_of(kernel, number) : assembly.at(kernel_name(number))) +
        "\n";
  }
  return text;
}

}  // namespace braze::codegen_gpu
