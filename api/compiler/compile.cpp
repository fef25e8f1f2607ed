#include "api/compiler/compile.h"

#include <chrono>

#include "api/compiler/backends.h"
#include "api/compiler/dump.h"
#include "api/compiler/report.h"
#include "api/compiler/stats.h"
#include "cache/recording_store.h"
#include "codegen/jit/code_names.h"
#include "graph/ir/printer.h"
#include "graph/ir/verifier.h"
#include "graph/passes/passes.h"
#include "lowering/from_graph/lower.h"
#include "lowering/ir/printer.h"
#include "lowering/ir/step_order.h"
#include "lowering/ir/verifier.h"
#include "lowering/passes/passes.h"
#include "lowering/text/parser.h"
#include "runtime/control_flow.h"
#include "runtime/executable.h"
#include "support/log.h"

namespace braze::api {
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

/// One run of the pipeline, or of a part of it.
class Pipeline {
 public:
  Pipeline(const Options& options, std::optional<DLDevice> memory,
           const cache::CodeStore* store = nullptr)
      : options_(options),
        memory_(memory),
        store_(store),
        dump_(options.dump_dir),
        cache_(options.store()),
        backend_(
            choose_backend(options, memory, store == nullptr && options.cache ? &used_ : store)) {
    set_log_levels(options.log);
    if (options.perf_map) start_perf_map();
  }

  Program to_loops(Graph graph) {
    graph = eliminate_dead_code(std::move(graph));

    if (options_.fuse) graph = delay_broadcasts(share_heads(fuse_attention(std::move(graph))));
    graph = hoist_checks(expand_attention(std::move(graph), backend_->tuning().gpu_threads == 0));
    verify(graph);
    dump_.write("1_graph.txt", [&] { return to_string(graph); });

    graph = backend_->adapt_graph(std::move(graph));
    Program program = lower(graph, options_.fuse, backend_->tuning());
    dump_.write("2_loops.txt", [&] { return to_string(program); });
    verify(program);

    const auto is_ours = [&](const Call& call) { return backend_->takes_epilogue(call, program); };
    if (options_.fuse) {
      fuse_epilogues(program, is_ours);
      refusals_ = refusal_texts(graph, fuse_kernels(program, backend_->tuning()));
    }
    for (const std::string& refusal : refusals_) log_debug("fusion", "{}", refusal);
    merge_stages(program);
    shrink_temporaries(program);
    if (options_.fuse && backend_->tuning().has_prologues) fuse_prologues(program, is_ours);
    if (options_.fuse) overwrite_dead_operands(program);
    backend_->adapt_loops(program);
    if (backend_->tuning().merges_steps) merge_steps(program, is_ours);
    dump_.write("3_fused.txt", [&] { return to_string(program); });
    verify(program);
    return program;
  }

  Compiled to_executable(const Program& program, std::string text) {
    ensure(host_supports(options_.isa), "this processor cannot run {}", name(options_.isa));
    Code code = backend_->generate(program, step_names(program));
    std::vector<KernelReport> kernels = kernel_reports(program, code);
    dump_sources(dump_, *backend_, kernels);
    for (std::size_t k = 0; k < program.steps.size(); ++k) {
      if (is_control_flow(program.steps[k])) add_control_flow(program, k, code, kernels);
    }
    auto executable = std::make_shared<const Executable>(std::move(code.plan));

    count(code.counts);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start_;
    log_info("compile", "{} ops became {} kernels in {:.3f} s; {} compiled, {} from the cache",
             program.origins.size(), kernels.size(), took.count(), code.counts.compiled,
             code.counts.cache_hits);
    return {std::move(executable), std::move(kernels), std::move(refusals_),
            took.count(),          std::move(text),    used_.keys()};
  }

  std::string to_listing(Graph graph, Listing form) {
    const Program program = to_loops(std::move(graph));
    std::string text = backend_->listing(program, step_names(program), form);
    for (const ProgramStep& step : program.steps) {
      for (Graph& subgraph : subgraphs_to_compile(step, program, backend_->tuning()))
        text += "// A subgraph.\n" +
                Pipeline(subgraph_options(), memory_, store_).to_listing(std::move(subgraph), form);
    }
    return text;
  }

 private:
  /// A loop's frozen values are computed on each call, so they are not worth rounding.
  [[nodiscard]] Options subgraph_options() const {
    Options options = options_;
    options.quantize = {};
    return options;
  }

  /// Compiles the subgraphs of step `k`, and gives it its action in the plan.
  void add_control_flow(const Program& program, std::size_t k, Code& code,
                        std::vector<KernelReport>& kernels) const {
    const auto& call = std::get<Call>(program.steps[k].action);
    const bool is_while = std::holds_alternative<node::While>(call.callee);
    const auto* counted = std::get_if<node::For>(&call.callee);
    const int position = code.notes[k].position;
    const auto later = [&](const KernelReport& kernel) { return kernel.step > position; };
    std::vector<KernelReport> reports{
        {.name = code.plan.steps[position].description,
         .kind = is_while ? "while_loop" : (counted != nullptr ? "for_loop" : "cond"),
         .schedule = "runs the kernels of its subgraphs, which follow",
         .loops = to_string(program.steps[k]),
         .source = {},
         .origins = {},
         .step = position}};
    for (const int origin : program.steps[k].origins)
      reports[0].origins.push_back(program.origins[origin]);
    std::vector<std::shared_ptr<const Executable>> parts;
    for (Graph& subgraph : subgraphs_to_compile(program.steps[k], program, backend_->tuning())) {
      Compiled part = compile(std::move(subgraph), subgraph_options(), memory_.value(), store_);
      parts.push_back(std::move(part.executable));
      for (const std::string& key : part.cache_keys) used_.note(key);
      for (KernelReport& kernel : part.kernels)
        reports.emplace_back(std::move(kernel)).step = KernelReport::kInSubgraph;
    }
    kernels.insert(std::ranges::find_if(kernels, later), reports.begin(), reports.end());
    const ControlFlow flow{parts.front(), parts.back(), call.arguments, call.results};
    code.plan.steps[position].action =
        counted != nullptr ? for_step(flow, *counted) : (is_while ? while_step : cond_step)(flow);
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const Options& options_;
  std::optional<DLDevice> memory_;
  const cache::CodeStore* store_;
  Dump dump_;
  cache::Store cache_;
  cache::RecordingStore used_{cache_};
  std::unique_ptr<Backend> backend_;
  std::vector<std::string> refusals_;
};

}  // namespace

std::string loops_text(Graph graph, const Options& options) {
  return to_string(Pipeline(options, std::nullopt).to_loops(std::move(graph)));
}

std::string listing(Graph graph, const Options& options, Listing form,
                    const cache::CodeStore* store) {
  return Pipeline(options, std::nullopt, store).to_listing(std::move(graph), form);
}

Compiled compile(Graph graph, const Options& options, DLDevice memory,
                 const cache::CodeStore* store) {
  Pipeline pipeline(options, memory, store);
  const Program program = pipeline.to_loops(std::move(graph));
  return pipeline.to_executable(program, to_string(program));
}

Compiled compile_loops(std::string loops, const Options& options, DLDevice memory) {
  Pipeline pipeline(options, memory);
  const Program program = parse_program(loops);
  return pipeline.to_executable(program, std::move(loops));
}

}  // namespace braze::api
