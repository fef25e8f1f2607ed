#include "codegen_cpu/backend.h"

#include <algorithm>
#include <map>

#include "codegen/jit/compiler.h"
#include "codegen/jit/object_file.h"
#include "codegen_cpu/emit/epilogue_emitter.h"
#include "codegen_cpu/emit/kernel_loader.h"
#include "codegen_cpu/emit/kernel_step.h"
#include "codegen_cpu/library/gemm/step.h"
#include "codegen_cpu/library/steps.h"
#include "codegen_cpu/passes/narrow_gemms.h"
#include "codegen_cpu/passes/transposed_convs.h"
#include "graph/ir/printer.h"
#include "graph/passes/rounding_tolerance.h"
#include "lowering/ir/printer.h"
#include "lowering/passes/merge_steps.h"
#include "lowering/passes/sibling_products.h"
#include "runtime/side_by_side.h"

namespace braze::codegen_cpu {
namespace {

using Loaded = std::shared_ptr<const LoadedCode>;

/// Makes a step, once its source, if it has any, is compiled.
struct Recipe {
  std::function<std::shared_ptr<const Step>(const Loaded&)> make;
  int source = -1;
};

/// A step of the plan before anything is compiled. It has several recipes for sibling products,
/// or for the same ops on several tensors, as in an optimizer.
struct Draft {
  PlannedStep planned;
  std::vector<Recipe> recipes = {};
};

class Generator {
 public:
  Generator(const Program& program, Isa isa, GemmSelector& selector)
      : program_(program), isa_(isa), selector_(selector), code_{empty_plan(program)} {
    code_.notes.resize(program.steps.size());
  }

  void add(int position, const std::string& name, bool beside_last) {
    const ProgramStep& step = program_.steps[position];
    Draft draft{planned_step(step, name)};
    StepNotes notes;
    const auto* call = std::get_if<Call>(&step.action);
    const std::optional<GemmCall> gemm = call != nullptr ? as_gemm(*call) : std::nullopt;
    const Selection* selection =
        gemm ? &selector_.select(*gemm, program_, call->epilogue.has_value()) : nullptr;
    const bool is_our_gemm = selection != nullptr && selection->is_ours;
    if (call == nullptr) {
      draft.recipes = {kernel_recipe(std::get<Kernel>(step.action), notes)};
    } else if (is_our_gemm) {
      draft.recipes = {gemm_recipe(*call, *gemm, *selection, draft.planned, notes)};
    } else if (!std::holds_alternative<HostStep>(draft.planned.action)) {
      const bool is_frozen_conv = gemm && gemm->conv && selection->has_frozen_weights;
      auto made =
          is_frozen_conv ? frozen_library_conv(*gemm, draft.planned) : library_step(*call, notes);
      draft.recipes = {{[made](const Loaded&) { return made; }}};
    }
    if (gemm) {
      notes.kind = gemm->conv ? "conv" : "matmul";
      notes.schedule = selection->reason;
    }
    if (!notes.source.empty()) {
      draft.recipes[0].source = static_cast<int>(sources_.size());
      sources_.push_back({name, notes.source, [this, &step] {
                            auto details = describe_origins({&step, 1}, program_);
                            details["loops"] = to_string(step);
                            return details;
                          }});
    }
    if (is_frozen(step, program_)) {
      frozen_drafts_.push_back(std::move(draft));
      return;
    }
    const auto is_sibling = [&](const auto& other) {
      return are_siblings(*other.first, step, other.second == selection);
    };
    if (beside_last ||
        (is_our_gemm && !siblings_.empty() && std::ranges::all_of(siblings_, is_sibling))) {
      join(drafts_.back(), std::move(draft));
    } else {
      drafts_.push_back(std::move(draft));
      siblings_.clear();
    }
    if (is_our_gemm) siblings_.emplace_back(&step, selection);
    notes.position = static_cast<int>(drafts_.size()) - 1;
    code_.notes[position] = std::move(notes);
  }

  Code finish(const cache::CodeStore* cache) && {
    loaded_ = load_kernels(sources_, isa_, cache);
    code_.counts = loaded_.counts;
    Plan& plan = code_.plan;
    for (Draft& draft : drafts_) plan.steps.push_back(complete(std::move(draft)));
    for (Draft& draft : frozen_drafts_) plan.frozen_steps.push_back(complete(std::move(draft)));
    plan.lifetimes = lifetimes_in(plan.steps, plan.buffers);
    return std::move(code_);
  }

 private:
  Recipe kernel_recipe(const Kernel& kernel, StepNotes& notes) const {
    const Estimates estimates(program_.hints);
    Schedule schedule = schedule_kernel(detach(kernel, program_), isa_, estimates);
    EmittedKernel emitted = emit_kernel(schedule);
    notes = {"generated", describe(schedule), emitted.source};
    return {[schedule = std::move(schedule), emitted = std::move(emitted), estimates](
                const Loaded& code) { return kernel_step(schedule, emitted, code, estimates); }};
  }

  std::shared_ptr<const Step> library_step(const Call& call, StepNotes& notes) const {
    const std::vector<TensorRef>& in = call.arguments;
    const TensorRef& out = call.results.front();
    if (const auto* conv = std::get_if<node::Conv>(&call.callee)) {
      return conv_step(in[0], in[1], out, *conv);
    }
    if (const auto* attention = std::get_if<node::Attention>(&call.callee)) {
      const AttentionCall own{*attention, in, call.results};
      notes = {"attention", describe_attention(own, program_.hints, isa_), ""};
      return attention_step(own, isa_);
    }
    if (const auto* sort = std::get_if<node::ArgSort>(&call.callee)) {
      notes = {"sort", "stable, row by row", ""};
      return arg_sort_step(in[0], out, *sort);
    }
    return matmul_step(in[0], in[1], out);
  }

  std::shared_ptr<const Step> frozen_library_conv(const GemmCall& call, PlannedStep& planned) {
    const auto buffer = static_cast<BufferId>(code_.plan.buffers.size());
    const node::Conv& settings = call.conv.value();
    const auto packed =
        packed_conv_steps(call.left, call.right, call.out, settings, program_.hints, buffer);
    if (!packed) return conv_step(call.left, call.right, call.out, settings);
    add_packing(packed->packing, call.right.buffer, packed->floats);
    planned.reads.push_back(buffer);
    return packed->conv;
  }

  /// Adds a step, and the buffer that it fills.
  void add_packing(std::shared_ptr<const Step> step, BufferId weights, std::int64_t floats) {
    std::vector<Buffer>& buffers = code_.plan.buffers;
    const bool frozen = buffers[weights].is_frozen();
    (frozen ? frozen_drafts_ : drafts_)
        .push_back({{"pack", std::move(step), {weights}, {static_cast<BufferId>(buffers.size())}}});
    buffers.push_back(
        {frozen ? Buffer::Kind::Frozen : Buffer::Kind::Temporary, 0, {DType::F32, {floats}}, {1}});
    if (!frozen) siblings_.clear();
  }

  Recipe gemm_recipe(const Call& call, const GemmCall& gemm, const Selection& selection,
                     PlannedStep& planned, StepNotes& notes) {
    GemmSettings settings{isa_, selection.algorithm};
    if (selection.algorithm && selection.algorithm->prepacked) {
      settings.packed = packed_weights(gemm, settings, selection.algorithm->method);
      // Winograd goes back to the plain weights for results that are not finite.
      if (tile_side(selection.algorithm->method) == 0) {
        ProgramStep from_packed{call, {}};
        std::get<Call>(from_packed.action).arguments[1].buffer = settings.packed;
        planned.reads = footprint_of(from_packed).reads;
      } else {
        planned.reads.push_back(settings.packed);
      }
    }
    const EmittedEpilogue emitted =
        call.epilogue ? emit_epilogue(call, program_, isa_) : EmittedEpilogue();
    notes.source = emitted.source;
    return {[gemm, settings, emitted](const Loaded& code) {
      if (!code) return gemm_step(gemm, settings, std::nullopt);
      auto* function = reinterpret_cast<Epilogue::Function*>(code->symbol(kKernelSymbol));
      return gemm_step(gemm, settings,
                       Epilogue{code, function, emitted.buffer_ids, emitted.cycles_per_element,
                                emitted.epilogue_operands});
    }};
  }

  /// Adds the step that packs the right operand, unless it is frozen and has been packed before.
  BufferId packed_weights(const GemmCall& gemm, GemmSettings settings, GemmMethod method) {
    const TensorRef& right = gemm.right;
    settings.packed = static_cast<BufferId>(code_.plan.buffers.size());
    if (program_.buffers[right.buffer].is_frozen()) {
      const std::string key = fmt::format(
          "{} {} {} {} {} {}", right.buffer, to_string(right.offset), to_string(right.type),
          to_string(right.strides), gemm.conv ? gemm.conv->groups : 0, static_cast<int>(method));
      const auto [known, is_new] = packed_.emplace(key, settings.packed);
      if (!is_new) return known->second;
    }
    const std::int64_t floats =
        GemmProblem(gemm, program_.hints).all_packed_floats(method, gemm_kernel(gemm, isa_).lanes);
    add_packing(packing_step(gemm, settings, program_.hints), right.buffer, floats);
    return settings.packed;
  }

  static void join(Draft& draft, Draft sibling) {
    std::ranges::move(sibling.recipes, std::back_inserter(draft.recipes));
    std::ranges::copy(sibling.planned.reads, std::back_inserter(draft.planned.reads));
    std::ranges::copy(sibling.planned.writes, std::back_inserter(draft.planned.writes));
  }

  [[nodiscard]] PlannedStep complete(Draft draft) const {
    std::vector<std::shared_ptr<const Step>> steps;
    steps.reserve(draft.recipes.size());
    for (const Recipe& recipe : draft.recipes) {
      steps.push_back(recipe.make(recipe.source < 0 ? nullptr : loaded_.code[recipe.source]));
    }
    if (!steps.empty()) draft.planned.action = side_by_side(std::move(steps));
    return std::move(draft.planned);
  }

  const Program& program_;
  Isa isa_;
  GemmSelector& selector_;
  Code code_;
  LoadedKernels loaded_;
  std::vector<KernelSource> sources_;
  std::vector<Draft> drafts_;
  std::vector<Draft> frozen_drafts_;
  /// The products in the last draft. Those that share a selection are cut into the same regions.
  std::vector<std::pair<const ProgramStep*, const Selection*>> siblings_;
  std::map<std::string, BufferId> packed_;
};

}  // namespace

Graph CpuBackend::adapt_graph(Graph graph) const {
  graph = quantize_layers(std::move(graph), quantization_);
  graph = allow_spread_error(rewrite_transposed_convs(std::move(graph)));
  return narrow_gemms(std::move(graph), isa_);
}

bool CpuBackend::takes_epilogue(const Call& call, const Program& program) {
  const std::optional<GemmCall> gemm = as_gemm(call);
  return gemm && selector_.select(*gemm, program, false).is_ours;
}

Code CpuBackend::generate(const Program& program, std::span<const std::string> names) {
  Generator generator(program, isa_, selector_);
  for (const std::vector<int>& group : group_kernels(program, names)) {
    for (const int step : group) generator.add(step, names[step], step != group.front());
  }
  return std::move(generator).finish(cache_);
}

std::string CpuBackend::listing(const Program& program, std::span<const std::string> names,
                                Listing form) {
  std::string text;
  for (const StepNotes& notes : generate(program, names).notes) {
    if (notes.kind.empty()) continue;
    text += fmt::format("// step {}, {}: {}\n", notes.position, notes.kind, notes.schedule);
    if (form == Listing::Source || notes.source.empty()) {
      text += notes.source + "\n";
      continue;
    }
    for (const auto& [name, code] :
         disassemble(compile_to_object(prelude() + notes.source, isa_), "x86-64")) {
      text += fmt::format("{}:\n{}\n", name, code);
    }
  }
  return text;
}

}  // namespace braze::codegen_cpu
