#include "codegen_cpu/backend.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "codegen/jit/compiler.h"
#include "codegen_cpu/emit/epilogue_emitter.h"
#include "codegen_cpu/emit/kernel_emitter.h"
#include "codegen_cpu/emit/kernel_loader.h"
#include "codegen_cpu/library/gemm/grouped.h"
#include "codegen_cpu/library/steps.h"
#include "codegen_cpu/passes/passes.h"
#include "graph/ir/block_mask.h"
#include "graph/ir/printer.h"
#include "graph/passes/passes.h"
#include "lowering/from_graph/lower.h"
#include "lowering/ir/printer.h"
#include "runtime/step.h"

namespace braze::codegen_cpu {
namespace {

/// Makes a step, once all sources are compiled.
using StepFactory = std::function<Step(const LoadedKernels&)>;

/// A step of the plan before anything is compiled. Merged steps give it several parts.
struct PendingStep {
  PlannedStep planned;
  std::vector<StepFactory> parts = {};
};

/// Of all weights that are quantized in groups.
std::int64_t packed_bytes(const Program& program) {
  std::int64_t bytes = 0;
  for (const ProgramStep& step : program.steps) {
    const auto* call = std::get_if<Call>(&step.action);
    if (call != nullptr && std::holds_alternative<node::QuantizedMatmul>(call->callee))
      bytes += 4 * numel(call->arguments[1].type.shape).evaluate(program.hints);
  }
  return bytes;
}

class Generator {
 public:
  Generator(const Program& program, Isa isa, GemmSelector& selector)
      : program_(program), isa_(isa), selector_(selector), code_{empty_plan(program)} {}

  /// Adds the program's steps from `first` to `end` as one.
  void add(std::size_t first, std::size_t end, std::span<const std::string> names) {
    PendingStep pending{planned_step(program_.steps[first], names[first])};
    pending.planned.reads = pending.planned.writes = {};
    for (std::size_t k = first; k < end; ++k) {
      const ProgramStep& step = program_.steps[k];
      Footprint footprint = footprint_of(step);
      StepNotes& notes = code_.notes.emplace_back();
      current_ = {&step, &names[k]};
      if (StepFactory part = factory_for(step, end > first + 1, footprint.reads, notes))
        pending.parts.push_back(std::move(part));
      std::ranges::copy(footprint.reads, std::back_inserter(pending.planned.reads));
      std::ranges::copy(footprint.writes, std::back_inserter(pending.planned.writes));
    }
    const bool frozen = is_frozen(program_.steps[first], program_);
    for (StepNotes& notes : std::span(code_.notes).subspan(first)) {
      if (frozen) notes = {};
      notes.position = static_cast<int>(steps_.size());
    }
    (frozen ? frozen_steps_ : steps_).push_back(std::move(pending));
  }

  Code finish(const cache::CodeStore* cache) && {
    const LoadedKernels loaded = load_kernels(sources_, isa_, cache);
    code_.counts = loaded.counts;
    const auto complete = [&](PendingStep& pending) {
      std::vector<Step> parts;
      for (const StepFactory& make : pending.parts) parts.push_back(make(loaded));
      if (!parts.empty()) pending.planned.action = side_by_side(std::move(parts));
      return std::move(pending.planned);
    };
    Plan& plan = code_.plan;
    std::ranges::transform(steps_, std::back_inserter(plan.steps), complete);
    std::ranges::transform(frozen_steps_, std::back_inserter(plan.frozen_steps), complete);
    plan.lifetimes = lifetimes_in(plan.steps, plan.buffers);
    return std::move(code_);
  }

 private:
  static StepFactory ready(Step step) {
    return [step = std::move(step)](const LoadedKernels&) { return step; };
  }

  /// Has this text compiled for the current step, and gives its position among the loaded code.
  std::size_t add_source(const std::string& text, StepNotes& notes) {
    notes.sources.push_back(text);
    sources_.push_back({*current_.name, text, [this, step = current_.step] {
                          auto details = describe_origins({step, 1}, program_);
                          details["loops"] = to_string(*step);
                          return details;
                        }});
    return sources_.size() - 1;
  }

  /// `reads` gets the packed weights that the step reads.
  StepFactory factory_for(const ProgramStep& step, bool is_merged, std::vector<BufferId>& reads,
                          StepNotes& notes) {
    const auto* call = std::get_if<Call>(&step.action);
    if (call == nullptr) {
      const Schedule schedule =
          schedule_kernel(detach(std::get<Kernel>(step.action), program_), isa_, estimates_);
      notes = {"generated", describe(schedule)};
      return kernel_factory(schedule, notes);
    }
    if (has_generated_score_mod(call->callee)) return score_mod_factory(*call, notes);
    std::optional<GemmCall> gemm = as_gemm(*call);
    if (!gemm)
      return is_any_gemm(call->callee) ? grouped_factory(*call, notes)
                                       : library_factory(*call, notes);
    const Selection& selection =
        selector_.select(*gemm, program_, is_merged || !step.kernels().empty());
    gemm->tile_terms = selection.tile_terms;
    notes = {gemm->conv ? "conv" : "matmul", selection.reason};
    if (selection.is_ours) return gemm_factory(*call, *gemm, selection, reads, notes);

    const auto buffer = static_cast<BufferId>(code_.plan.buffers.size());
    const auto packed = selection.has_frozen_weights
                            ? packed_conv_steps(gemm->left, gemm->right, gemm->out, *gemm->conv,
                                                program_.hints, buffer)
                            : std::nullopt;
    if (!packed) return ready(conv_step(gemm->left, gemm->right, gemm->out, *gemm->conv));
    add_packing(packed->packing, gemm->right.buffer, packed->floats);
    reads.push_back(buffer);
    return ready(packed->conv);
  }

  StepFactory kernel_factory(const Schedule& schedule, StepNotes& notes) {
    const EmittedKernel emitted = emit_kernel(schedule);
    return [this, schedule, emitted,
            source = add_source(emitted.source, notes)](const LoadedKernels& loaded) {
      return kernel_step(schedule, emitted, loaded.code[source], estimates_);
    };
  }

  /// The prologue is a kernel like any other, to which its operand looks like a whole buffer.
  std::function<std::optional<OperandKernel>(const LoadedKernels&)> prologue_factory(
      const Call& call, StepNotes& notes) {
    if (call.prologues.empty()) return [](const LoadedKernels&) { return std::nullopt; };
    ensure(call.prologues.size() == 1,
           "the CPU computes only one operand of a matmul in a prologue");
    const Prologue& prologue = call.prologues[0];
    DetachedKernel detached = detach(prologue.kernel, program_);
    const auto operand =
        std::ranges::find(detached.buffer_ids, call.arguments[prologue.operand].buffer);
    detached.buffers.at(operand - detached.buffer_ids.begin()).kind = Buffer::Kind::Temporary;
    const Schedule schedule = schedule_kernel(detached, isa_, estimates_);
    notes.schedule += fmt::format("; a prologue computes the {} operand",
                                  prologue.operand == 0 ? "left" : "right");
    return [make = kernel_factory(schedule, notes), operand = prologue.operand,
            count = program_.buffers.size(),
            lines =
                schedule.runs.empty() ? 1 : schedule.runs[0].granule](const LoadedKernels& loaded) {
      return OperandKernel{operand, make(loaded), lines, count};
    };
  }

  std::function<std::optional<Epilogue>(const LoadedKernels&)> epilogue_factory(const Call& call,
                                                                                StepNotes& notes) {
    if (!call.epilogue) return [](const LoadedKernels&) { return std::nullopt; };
    const EmittedEpilogue emitted = emit_epilogue(call, program_, isa_);
    return [=, source = add_source(emitted.source, notes)](const LoadedKernels& loaded) {
      const std::shared_ptr<const LoadedCode>& code = loaded.code[source];
      auto* function = reinterpret_cast<Epilogue::Function*>(code->symbol(kKernelSymbol));
      return Epilogue{code, function, emitted.buffer_ids, emitted.cycles_per_element,
                      emitted.epilogue_operands};
    };
  }

  /// A score_mod is to each tile of scores what an epilogue is to a tile of a GEMM's result.
  StepFactory score_mod_factory(Call call, StepNotes& notes) {
    const auto& settings = std::get<node::Attention>(call.callee);
    const AttentionCall own{{.scale = settings.scale, .plain_softmax = settings.plain_softmax},
                            {call.arguments.begin(), call.arguments.begin() + 3},
                            call.results,
                            {},
                            settings.mask ? std::optional(call.arguments.back()) : std::nullopt};
    notes = {"attention", fmt::format("an online softmax around a generated score_mod{}",
                                      own.blocks ? ", which skips hidden blocks" : "")};
    call.epilogue = score_mod_kernel(call);
    return [this, own, score_mod = epilogue_factory(call, notes)](const LoadedKernels& loaded) {
      AttentionCall whole = own;
      whole.score_mod = score_mod(loaded);
      return attention_step(std::move(whole), isa_);
    };
  }

  StepFactory library_factory(const Call& call, StepNotes& notes) const {
    if (const auto attention = as_standard_attention(call.callee)) {
      const AttentionCall own{*attention, call.arguments, call.results};
      notes = {"attention", describe_attention(own, program_.hints, isa_)};
      return ready(attention_step(own, isa_));
    }
    if (const auto* fft = std::get_if<node::Fft>(&call.callee)) {
      notes = {"fft", "mixed radix, with a signal in each lane"};
      return ready(fft_step(call.arguments[0], call.results[0], *fft, isa_));
    }
    if (std::holds_alternative<node::EmbeddingBag>(call.callee)) {
      notes = {"embedding_bag", "bag by bag, with the sums in registers"};
      return ready(embedding_bag_step(call.arguments, call.results[0], isa_));
    }
    const auto* sort = std::get_if<node::ArgSort>(&call.callee);
    if (sort == nullptr) return {};
    notes = {"sort", sort->only_last ? "radix selection" : "stable radix sort"};
    return ready(arg_sort_step(call.arguments[0], call.results[0], *sort, isa_));
  }

  /// Adds a step, and the buffer that it fills.
  void add_packing(Step step, BufferId weights, std::int64_t floats) {
    std::vector<Buffer>& buffers = code_.plan.buffers;
    const bool frozen = buffers[weights].is_frozen();
    (frozen ? frozen_steps_ : steps_)
        .push_back({{"pack", std::move(step), {weights}, {static_cast<BufferId>(buffers.size())}}});
    buffers.push_back(
        {frozen ? Buffer::Kind::Frozen : Buffer::Kind::Temporary, 0, {DType::F32, {floats}}, {1}});
  }

  StepFactory gemm_factory(const Call& call, const GemmCall& gemm, const Selection& selection,
                           std::vector<BufferId>& reads, StepNotes& notes) {
    GemmSettings settings{isa_, selection.algorithm};
    if (selection.algorithm && selection.algorithm->prepacked) {
      settings.packed = packed_weights(gemm, settings, selection.algorithm->method);
      // Winograd and split floats go back to the plain weights for results that are not finite.
      if (tile_side(selection.algorithm->method) == 0 && gemm.tile_terms < 2) {
        ProgramStep from_packed{call, {}};
        std::get<Call>(from_packed.action).arguments[1].buffer = settings.packed;
        reads = footprint_of(from_packed).reads;
      } else {
        reads.push_back(settings.packed);
      }
    }
    const auto prologue = prologue_factory(call, notes);
    return [=, epilogue = epilogue_factory(call, notes)](const LoadedKernels& loaded) {
      return gemm_step(gemm, settings, epilogue(loaded), prologue(loaded));
    };
  }

  StepFactory grouped_factory(const Call& call, StepNotes& notes) {
    ensure(call.arguments[0].type.dtype == DType::F32, "only a GPU takes these rows in 16 bits");
    const auto* quantized = std::get_if<node::QuantizedMatmul>(&call.callee);
    notes = {"matmul", quantized != nullptr ? describe(*quantized, isa_)
                                            : "only the matrices that have rows are read"};
    return [this, &call, quantized,
            epilogue = epilogue_factory(call, notes)](const LoadedKernels& loaded) {
      if (quantized != nullptr)
        return quantized_matmul_step(*quantized, call.arguments, call.results[0], isa_,
                                     epilogue(loaded), packed_bytes_);
      return grouped_matmul_step(std::get<node::GroupedMatmul>(call.callee), call.arguments,
                                 call.results[0], isa_, epilogue(loaded));
    };
  }

  /// Adds the step that packs the right operand, unless it is frozen and has been packed before.
  BufferId packed_weights(const GemmCall& gemm, GemmSettings settings, GemmMethod method) {
    const TensorRef& right = gemm.right;
    settings.packed = static_cast<BufferId>(code_.plan.buffers.size());
    if (program_.buffers[right.buffer].is_frozen()) {
      const std::string key =
          fmt::format("{} {} {} {} {} {} {}", gemm.tile_terms, right.buffer,
                      to_string(right.offset), to_string(right.type), to_string(right.strides),
                      gemm.conv ? gemm.conv->groups : 0, static_cast<int>(method));
      const auto [known, is_new] = packed_.emplace(key, settings.packed);
      if (!is_new) return known->second;
    }
    const std::int64_t floats =
        GemmProblem(gemm, program_.hints).all_packed_floats(method, gemm_kernel(gemm, isa_));
    add_packing(packing_step(gemm, settings, program_.hints), right.buffer, floats);
    return settings.packed;
  }

  const Program& program_;
  std::int64_t packed_bytes_ = packed_bytes(program_);
  Isa isa_;
  GemmSelector& selector_;
  Code code_;
  Estimates estimates_{program_.hints};
  struct {
    const ProgramStep* step;
    const std::string* name;
  } current_{};
  std::vector<KernelSource> sources_;
  std::vector<PendingStep> steps_;
  std::vector<PendingStep> frozen_steps_;
  std::map<std::string, BufferId> packed_;
};

}  // namespace

Graph CpuBackend::adapt_graph(Graph graph) const {
  graph = quantize_layers(std::move(graph), quantization_);
  graph = allow_spread_error(rewrite_convs(std::move(graph), isa_));
  return reshape_matmuls(narrow_gemms(narrow_attention(std::move(graph), isa_), isa_));
}

bool CpuBackend::takes_epilogue(const Call& call, const Program& program) {
  const std::optional<GemmCall> gemm = as_gemm(call);
  if (!gemm) return is_any_gemm(call.callee);
  return !gemm->is_weight_gradient && selector_.select(*gemm, program, false).is_ours;
}

Code CpuBackend::generate(const Program& program, std::span<const std::string> names) {
  Generator generator(program, isa_, selector_);
  for (std::size_t first = 0, end = 1; first < names.size(); first = end++) {
    while (end < names.size() && program.steps[end].joins_previous) ++end;
    generator.add(first, end, names);
  }
  return std::move(generator).finish(cache_);
}

std::string CpuBackend::listing(const Program& program, std::span<const std::string> names,
                                Listing form) {
  std::string text;
  for (const StepNotes& notes : generate(program, names).notes) {
    if (notes.kind.empty()) continue;
    text += fmt::format("// step {}, {}: {}\n", notes.position, notes.kind, notes.schedule);
    if (form == Listing::Source || notes.sources.empty()) {
      text += fmt::format("{}\n", fmt::join(notes.sources, ""));
      continue;
    }
    for (const std::string& source : notes.sources) {
      for (const auto& [name, code] :
           disassemble(compile_to_object(prelude() + source, isa_), "x86-64"))
        text += fmt::format("{}:\n{}\n", name, code);
    }
  }
  return text;
}

}  // namespace braze::codegen_cpu
