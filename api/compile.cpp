#include "api/compile.h"

#include <chrono>

#include "api/backends.h"
#include "api/dump.h"
#include "api/report.h"
#include "api/stats.h"
#include "graph/attention_pattern.h"
#include "graph/passes.h"
#include "graph/printer.h"
#include "graph/verifier.h"
#include "lowering/epilogue_fusion.h"
#include "lowering/lower.h"
#include "lowering/memory_plan.h"
#include "lowering/merge_stages.h"
#include "lowering/printer.h"
#include "lowering/verifier.h"
#include "runtime/executable.h"
#include "support/log.h"

namespace braze {
namespace {

void count(const BuildCounts& counts) {
  ++stats().graphs_compiled;
  stats().kernels_compiled += counts.compiled;
  stats().cache_hits += counts.cache_hits;
  stats().cache_misses += counts.cache_misses;
}

void dump_sources(const Dump& dump, const Backend& backend,
                  const std::vector<KernelReport>& kernels) {
  dump.write("prelude.h", [&] { return backend.prelude(); });
  for (const KernelReport& kernel : kernels) {
    if (kernel.source.empty()) continue;
    dump.write(fmt::format("step_{}_{}.cpp", kernel.step, kernel.name),
               [&] { return "#include \"prelude.h\"\n" + kernel.source; });
  }
}

Program to_loops(Graph& graph, const Options& options, Backend& backend, const Dump& dump,
                 std::vector<std::string>& refusals) {
  graph = eliminate_dead_code(std::move(graph));
  if (options.fuse) graph = eliminate_dead_code(recognize_attention(std::move(graph)));
  graph = hoist_checks(std::move(graph));
  verify(graph);
  dump.write("1_graph.txt", [&] { return to_string(graph); });

  graph = backend.adapt_graph(std::move(graph));
  Program program = lower(graph, options.fuse, backend.tuning());
  dump.write("2_loops.txt", [&] { return to_string(program); });
  verify(program);

  if (options.fuse) {
    fuse_epilogues(program,
                   [&](const Call& call) { return backend.takes_epilogue(call, program); });
    refusals = refusal_texts(graph, fuse_kernels(program, backend.tuning()));
  }
  for (const std::string& refusal : refusals) log_debug("fusion", "{}", refusal);
  merge_stages(program);
  shrink_temporaries(program);
  backend.adapt_loops(program);
  dump.write("3_fused.txt", [&] { return to_string(program); });
  verify(program);
  return program;
}

/// The program's text, or with a `form` its code.
std::string listing(Graph graph, const Options& options, std::optional<Listing> form) {
  const Store cache(options.cache_dir);
  const auto backend = choose_backend(options, std::nullopt, options.cache ? &cache : nullptr);
  std::vector<std::string> refusals;
  const Program program = to_loops(graph, options, *backend, Dump(options.dump_dir), refusals);
  return form ? backend->listing(program, step_names(graph, program), *form) : to_string(program);
}

}  // namespace

std::string loops_text(Graph graph, const Options& options) {
  return listing(std::move(graph), options, std::nullopt);
}

std::string source_text(Graph graph, const Options& options) {
  return listing(std::move(graph), options, Listing::Source);
}

std::string assembly_text(Graph graph, const Options& options) {
  return listing(std::move(graph), options, Listing::Assembly);
}

Compiled compile(Graph graph, const Options& options, DLDevice memory) {
  const auto start = std::chrono::steady_clock::now();
  set_log_levels(options.log);
  const Dump dump(options.dump_dir);
  Compiled result;

  const Store cache(options.cache_dir);
  const auto backend = choose_backend(options, memory, options.cache ? &cache : nullptr);
  const Program program = to_loops(graph, options, *backend, dump, result.fusion_refusals);
  Code code = backend->generate(program, step_names(graph, program));
  result.kernels = kernel_reports(graph, program, code);
  dump_sources(dump, *backend, result.kernels);
  result.executable = std::make_shared<const Executable>(std::move(code.plan));

  count(code.counts);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  log_info("compile", "{} nodes became {} kernels in {:.3f} s; {} compiled, {} from the cache",
           graph.nodes.size(), result.kernels.size(), result.seconds, code.counts.compiled,
           code.counts.cache_hits);
  return result;
}

}  // namespace braze
