#include "codegen_gpu/backend.h"

#include <chrono>
#include <set>
#include <unordered_map>

#include "codegen_gpu/driver/hiprtc.h"
#include "codegen_gpu/embedded_sources.h"
#include "codegen_gpu/emitters.h"
#include "codegen_gpu/emulator/emulator.h"
#include "codegen_gpu/launch_step.h"
#include "codegen_gpu/product_rewrites.h"
#include "codegen_gpu/resources.h"
#include "graph/passes.h"
#include "jit/compiler.h"
#include "jit/object_file.h"
#include "lowering/long_scatters.h"
#include "lowering/printer.h"
#include "support/worker_threads.h"

namespace braze {
namespace {

/// Nothing for a host call.
std::optional<GpuKernel> emit(const ProgramStep& step, const Program& program,
                              const Architecture& architecture) {
  const auto* call = std::get_if<Call>(&step.action);
  if (call == nullptr) return emit_loops(std::get<Kernel>(step.action), program, architecture);
  if (std::holds_alternative<node::HostCall>(call->callee)) return std::nullopt;
  if (std::holds_alternative<node::ArgSort>(call->callee)) return emit_sort(*call);
  if (std::holds_alternative<node::Attention>(call->callee))
    return emit_attention(*call, program, architecture);
  return emit_product(*call, program, architecture);
}

std::string source_of(const GpuKernel& kernel, int number) {
  return fmt::format("namespace bz {{\nextern \"C\" __global__ void __launch_bounds__({}) {}{}}}\n",
                     kernel.threads, kernel_name(number), kernel.text);
}

}  // namespace

struct GpuBackend::Built {
  struct Entry {
    std::size_t step;
    GpuKernel kernel;
    int number;
  };

  std::vector<Entry> entries;
  HipProgram program;
  std::string object;
  BuildCounts counts;
};

Graph GpuBackend::adapt_graph(Graph graph) const {
  // These kernels read weights as they are, so there is little to keep between calls.
  for (const NodeId input : graph.inputs)
    std::get<node::Input>(graph.nodes[input].kind).frozen = false;
  return eliminate_dead_code(rewrite_products(graph));
}

Tuning GpuBackend::tuning() const {
  return {.few_rows = 128,
          .chunk_elements = 8192,
          .blocks_columns = false,
          .enough_rows = 256,
          .channels_last_filters = true,
          .isolates_long_scatters = true};
}

bool GpuBackend::takes_epilogue(const Call& call, const Program& /*program*/) {
  return std::holds_alternative<node::Matmul>(call.callee) ||
         std::holds_alternative<node::Conv>(call.callee);
}

void GpuBackend::adapt_loops(Program& program) const { elect_last_writers(program); }

std::string GpuBackend::prelude() const {
  return fmt::format("#define BZ_WAVE {}\n#define BZ_CORES {}\n{}\n", target_.architecture.wave,
                     static_cast<int>(target_.architecture.cores), hip_prelude_source());
}

void GpuBackend::compile(Built& built, const Program& program, const std::string& description,
                         bool for_emulator) const {
  const Architecture& architecture = target_.architecture;
  const std::string source = for_emulator ? emulated_source(built.program) : built.program.text;
  const Digest key = digest_parts(
      {for_emulator ? compiler_fingerprint(host_isa()) : hiprtc_fingerprint(architecture), source});
  if (auto cached = cache_ != nullptr ? cache_->get(key) : std::nullopt) {
    built.object = std::move(*cached);
    built.counts.cache_hits = built.program.kernel_count;
    return;
  }
  // The caller's stack may be too small for a compiler.
  const auto start = std::chrono::steady_clock::now();
  run_on_workers("compiling GPU kernels", 1, [&](std::size_t) {
    built.object = for_emulator ? compile_to_object(source, host_isa())
                                : compile_with_hiprtc(source, architecture);
  });
  built.counts.compiled = built.program.kernel_count;
  if (cache_ == nullptr) return;
  built.counts.cache_misses = built.program.kernel_count;
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  EntryLabel label{for_emulator ? "hip-emu" : "hip", description, architecture.id, took.count(),
                   describe_origins(program.steps, program)};
  label.details["loops"] = to_string(program);
  label.details["source"] = built.program.text.substr(prelude().size());
  cache_->put(key, std::move(label), built.object);
}

GpuBackend::Built GpuBackend::build(const Program& program, std::span<const std::string> names,
                                    bool for_emulator) const {
  Built built;
  built.program.text = prelude();
  std::unordered_map<std::string, int> numbers;
  for (std::size_t step = 0; step < program.steps.size(); ++step) {
    std::optional<GpuKernel> kernel = emit(program.steps[step], program, target_.architecture);
    if (!kernel) continue;
    const auto [known, is_new] = numbers.emplace(source_of(*kernel, 0), built.program.kernel_count);
    if (is_new) built.program.text += source_of(*kernel, built.program.kernel_count++);
    built.entries.push_back({step, std::move(*kernel), known->second});
  }
  if (built.entries.empty()) return built;

  compile(built, program,
          fmt::format("{} and {} more", names[built.entries[0].step], built.entries.size() - 1),
          for_emulator);
  if (for_emulator) return built;
  const std::map<std::string, Resources> resources = resources_of(built.object);
  for (auto& [step, kernel, number] : built.entries) {
    kernel.schedule +=
        "; " + describe(resources.at(kernel_name(number)), kernel.grid(program.hints).lds_bytes,
                        kernel.threads, target_.architecture);
  }
  return built;
}

Code GpuBackend::generate(const Program& program, std::span<const std::string> names) {
  Built built = build(program, names, target_.emulator_seed.has_value());
  Code code{empty_plan(program), std::vector<StepNotes>(program.steps.size()), built.counts};
  Plan& plan = code.plan;
  if (target_.gpu) plan.device = as_device(*target_.gpu, target_.memory, target_.is_synchronous);
  std::shared_ptr<const Module> module;
  if (const int count = built.program.kernel_count; count > 0) {
    module = target_.emulator_seed ? load_emulated(built.object, count, target_.architecture.wave,
                                                   *target_.emulator_seed)
                                   : load_on_gpu(target_.gpu.value(), built.object, count);
  }
  for (std::size_t k = 0; k < program.steps.size(); ++k)
    plan.steps.push_back(planned_step(program.steps[k], names[k]));
  for (auto& [step, kernel, number] : built.entries) {
    code.notes[step] = {kernel.kind, kernel.schedule, source_of(kernel, number),
                        static_cast<int>(step)};
    plan.steps[step].action = launch_step(std::move(kernel), module, number);
  }
  plan.lifetimes = lifetimes_in(plan.steps, plan.buffers);
  return code;
}

std::string GpuBackend::listing(const Program& program, std::span<const std::string> names,
                                Listing form) {
  const Built built = build(program, names, target_.emulator_seed && form == Listing::Source);
  std::map<std::string, std::string> assembly;
  if (form == Listing::Assembly && !built.entries.empty())
    assembly = disassemble(built.object, target_.architecture.processor());
  std::string text = form == Listing::Source ? prelude() : "";
  std::set<int> listed;
  for (const auto& [step, kernel, number] : built.entries) {
    text += fmt::format("// step {}, {}, {}: {}\n", step, kernel.kind, kernel_name(number),
                        kernel.schedule);
    if (!listed.insert(number).second) continue;
    text +=
        (form == Listing::Source ? source_of(kernel, number) : assembly.at(kernel_name(number))) +
        "\n";
  }
  return text;
}

}  // namespace braze
