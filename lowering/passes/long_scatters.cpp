#include "lowering/ir/body_builder.h"
#include "lowering/ir/loop_transforms.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

constexpr double kMostWritesInOrder = 64;

/// The steps that replace one scatter. `writers` has an element for each of the target's.
std::vector<Kernel> with_election(const Kernel& scatter, BufferId writers) {
  const Stage& stage = scatter.stages[0];
  const Instr& store = stage.body.back();
  Expr turn;
  for (const Loop& loop : stage.loops) turn = turn * loop.extent() + loop.variable;

  // Appended instructions keep the numbers of those that the store uses.
  std::vector<Instr> body(stage.body.begin(), stage.body.end() - 1);
  const auto add = [&](Instr instr) {
    body.push_back(std::move(instr));
    return static_cast<InstrId>(body.size()) - 1;
  };
  const auto apply = [&](Op op, DType dtype, std::vector<InstrId> operands) {
    return add(
        {.kind = Instr::Kind::Apply, .dtype = dtype, .operands = std::move(operands), .op = op});
  };
  const auto at_writer = [&](Instr::Kind kind, std::vector<InstrId> operands) {
    return Instr{.kind = kind,
                 .dtype = DType::I64,
                 .operands = std::move(operands),
                 .buffer = writers,
                 .expr = store.expr,
                 .predicate = store.predicate};
  };
  const InstrId zero = add({.kind = Instr::Kind::Constant, .dtype = DType::I64});
  const InstrId own = add({.kind = Instr::Kind::Index, .dtype = DType::I64, .expr = turn});
  const InstrId latest = add(at_writer(Instr::Kind::Load, {}));
  const InstrId later = apply(Op::Maximum, DType::I64, {latest, own});
  Instr last_write = store;
  last_write.predicate = apply(Op::Eq, DType::Bool, {latest, own});
  if (store.predicate != kAlways) {
    last_write.predicate = apply(Op::And, DType::Bool, {store.predicate, last_write.predicate});
  }

  const auto ending_with = [&](const Instr& effect, bool in_any_order) {
    Kernel kernel = scatter;
    kernel.stages[0].body = body;
    kernel.stages[0].body.push_back(effect);
    kernel.stages[0].body = without_dead_code(kernel.stages[0].body);
    if (in_any_order) hoist_loops(kernel);
    return kernel;
  };
  return {ending_with(at_writer(Instr::Kind::Store, {zero}), true),
          ending_with(at_writer(Instr::Kind::Store, {later}), false),
          ending_with(last_write, true)};
}

}  // namespace

bool is_long_scatter(const Kernel& kernel, const Estimates& estimates, double gpu_threads) {
  if (kernel.stages.size() != 1) return false;
  const Stage& stage = kernel.stages[0];
  return stage.has_loop(Loop::Kind::Serial) && !stage.accumulates() &&
         estimates.iterations(stage.loops) > kMostWritesInOrder &&
         estimates.iterations(kernel.outer) < gpu_threads;
}

std::optional<Op> combining_op(const Stage& scatter) {
  const Instr& store = scatter.body.back();
  const Instr& value = scatter.body[store.operands[0]];
  if (value.kind != Instr::Kind::Apply) return std::nullopt;
  const Instr& old = scatter.body[value.operands[0]];
  const bool combines = old.kind == Instr::Kind::Load && old.buffer == store.buffer;
  return combines ? std::optional(value.op) : std::nullopt;
}

void elect_last_writers(Program& program, double gpu_threads) {
  const Estimates estimates(program.hints);
  std::vector<ProgramStep> steps;
  for (ProgramStep& step : program.steps) {
    const auto* kernel = std::get_if<Kernel>(&step.action);
    if (kernel == nullptr || !is_long_scatter(*kernel, estimates, gpu_threads) ||
        combining_op(kernel->stages[0])) {
      steps.push_back(std::move(step));
      continue;
    }
    const Buffer target = program.buffers[kernel->stages[0].body.back().buffer];
    const auto writers = static_cast<BufferId>(program.buffers.size());
    program.buffers.push_back({target.is_frozen() ? Buffer::Kind::Frozen : Buffer::Kind::Temporary,
                               0,
                               {DType::I64, target.type.shape},
                               target.strides});
    for (Kernel& part : with_election(*kernel, writers))
      steps.push_back({std::move(part), step.origins});
  }
  program.steps = std::move(steps);
}

}  // namespace braze::lowering
