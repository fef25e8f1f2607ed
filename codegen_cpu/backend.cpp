#include "codegen_cpu/backend.h"

#include "codegen_cpu/epilogue_emitter.h"
#include "codegen_cpu/kernel_step.h"
#include "codegen_cpu/library/product_step.h"
#include "codegen_cpu/library/steps.h"
#include "lowering/memory_plan.h"

namespace braze {
namespace {

HostStep host_step(const Call& call, const node::HostCall& host) {
  HostStep step{host.id, call.arguments, {}, host.defines};
  for (const TensorRef& result : call.results) step.results.push_back(result.buffer);
  return step;
}

std::shared_ptr<const Step> library_step(const Call& call, Isa isa, StepNotes& notes) {
  const std::vector<TensorRef>& in = call.arguments;
  const TensorRef& out = call.results.front();
  if (const auto* conv = std::get_if<node::Conv>(&call.callee)) {
    notes = {"conv", "oneDNN, as braze has no kernel for these settings", ""};
    return conv_step(in[0], in[1], out, *conv);
  }
  if (const auto* attention = std::get_if<node::Attention>(&call.callee)) {
    notes = {"attention", "tiled online softmax", ""};
    const auto mask = in.size() > 3 ? std::optional(in[3]) : std::nullopt;
    return attention_step(in[0], in[1], in[2], mask, out, *attention, isa);
  }
  if (const auto* sort = std::get_if<node::ArgSort>(&call.callee)) {
    notes = {"sort", "stable, row by row", ""};
    return arg_sort_step(in[0], out, *sort);
  }
  notes = {"matmul", "oneDNN, as the rows of the left operand are not contiguous", ""};
  return matmul_step(in[0], in[1], out);
}

std::optional<ProductCall> as_product(const Call& call) {
  const auto* conv = std::get_if<node::Conv>(&call.callee);
  if (conv == nullptr && !std::holds_alternative<node::Matmul>(call.callee)) return std::nullopt;
  ProductCall product{conv != nullptr ? std::optional(*conv) : std::nullopt, call.arguments[0],
                      call.arguments[1], call.results[0]};
  return has_product_kernel(product) ? std::optional(std::move(product)) : std::nullopt;
}

using Code = std::shared_ptr<const LoadedCode>;
/// Makes a step, once the source in its notes, if any, is compiled.
using Recipe = std::function<std::shared_ptr<const Step>(const Code&)>;

Recipe kernel_recipe(const Kernel& kernel, const Program& program, Isa isa, StepNotes& notes) {
  const Estimates estimates(program.hints);
  Schedule schedule = schedule_kernel(detach(kernel, program), isa, estimates);
  EmittedKernel emitted = emit_kernel(schedule);
  notes = {"generated", describe(schedule), emitted.source};
  return [schedule = std::move(schedule), emitted = std::move(emitted),
          estimates](const Code& code) { return kernel_step(schedule, emitted, code, estimates); };
}

Recipe call_recipe(const Call& call, const Program& program, Isa isa, StepNotes& notes) {
  const std::optional<ProductCall> product = as_product(call);
  if (!product) return [step = library_step(call, isa, notes)](const Code&) { return step; };
  const EmittedEpilogue emitted =
      call.epilogue ? emit_epilogue(call, program, isa) : EmittedEpilogue();
  notes = {product->conv ? "conv" : "matmul", describe_product(*product, program.hints, isa),
           emitted.source};
  return [product = *product, emitted, isa](const Code& code) {
    if (!code) return product_step(product, std::nullopt, isa);
    auto* function = reinterpret_cast<Epilogue::Function*>(code->symbol(kKernelSymbol));
    return product_step(
        product, Epilogue{code, function, emitted.buffer_ids, emitted.cycles_per_element}, isa);
  };
}

}  // namespace

bool takes_epilogue(const Call& call) { return as_product(call).has_value(); }

CpuCode generate_for_cpu(const Program& program, std::span<const std::string> names, Isa isa,
                         const Store* cache) {
  CpuCode code;
  Plan& plan = code.plan;
  plan.buffers = program.buffers;
  plan.lifetimes = lifetimes_of(program);
  plan.symbol_count = static_cast<int>(program.hints.size());
  for (const node::Assert& fault : program.faults)
    plan.faults.push_back({fault.kind, fault.message});

  std::vector<std::pair<std::size_t, Recipe>> pending;
  std::vector<KernelSource> sources;
  for (const ProgramStep& step : program.steps) {
    const std::size_t index = plan.steps.size();
    Footprint footprint = footprint_of(step);
    PlannedStep& planned = plan.steps.emplace_back(
        PlannedStep{names[index], {}, std::move(footprint.reads), std::move(footprint.writes)});
    StepNotes& notes = code.notes.emplace_back();
    const auto* call = std::get_if<Call>(&step.action);
    if (const auto* host = call != nullptr ? std::get_if<node::HostCall>(&call->callee) : nullptr) {
      planned.action = host_step(*call, *host);
      continue;
    }
    Recipe recipe = call != nullptr
                        ? call_recipe(*call, program, isa, notes)
                        : kernel_recipe(std::get<Kernel>(step.action), program, isa, notes);
    if (notes.source.empty()) {
      planned.action = recipe(nullptr);
    } else {
      sources.push_back({names[index], notes.source});
      pending.emplace_back(index, std::move(recipe));
    }
  }

  code.loaded = load_kernels(sources, isa, cache);
  for (std::size_t k = 0; k < pending.size(); ++k) {
    plan.steps[pending[k].first].action = pending[k].second(code.loaded.code[k]);
  }
  return code;
}

}  // namespace braze
