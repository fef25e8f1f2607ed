#include "codegen_cpu/backend.h"

#include "codegen_cpu/kernel_step.h"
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
    notes = {"conv", "oneDNN, channels last", ""};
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
  notes = {"matmul", "oneDNN", ""};
  return matmul_step(in[0], in[1], out);
}

struct PendingKernel {
  std::size_t step = 0;
  Schedule schedule;
  EmittedKernel emitted;
};

}  // namespace

CpuCode generate_for_cpu(const Program& program, std::span<const std::string> names, Isa isa,
                         const Store* cache) {
  const Estimates estimates(program.hints);
  CpuCode code;
  Plan& plan = code.plan;
  plan.buffers = program.buffers;
  plan.lifetimes = lifetimes_of(program);
  plan.symbol_count = static_cast<int>(program.hints.size());
  for (const node::Assert& fault : program.faults)
    plan.faults.push_back({fault.kind, fault.message});

  std::vector<PendingKernel> pending;
  std::vector<KernelSource> sources;
  for (const ProgramStep& step : program.steps) {
    const std::size_t index = plan.steps.size();
    Footprint footprint = footprint_of(step);
    PlannedStep& planned = plan.steps.emplace_back(
        PlannedStep{names[index], {}, std::move(footprint.reads), std::move(footprint.writes)});
    StepNotes& notes = code.notes.emplace_back();
    const auto* call = std::get_if<Call>(&step.action);
    if (call == nullptr) {
      Schedule schedule =
          schedule_kernel(detach(std::get<Kernel>(step.action), program), isa, estimates);
      EmittedKernel emitted = emit_kernel(schedule);
      notes = {"generated", describe(schedule), emitted.source};
      sources.push_back({names[index], emitted.source});
      pending.push_back({index, std::move(schedule), std::move(emitted)});
    } else if (const auto* host = std::get_if<node::HostCall>(&call->callee)) {
      planned.action = host_step(*call, *host);
    } else {
      planned.action = library_step(*call, isa, notes);
    }
  }

  code.loaded = load_kernels(sources, isa, cache);
  for (std::size_t k = 0; k < pending.size(); ++k) {
    plan.steps[pending[k].step].action =
        kernel_step(pending[k].schedule, pending[k].emitted, code.loaded.code[k], estimates);
  }
  return code;
}

}  // namespace braze
