#include <algorithm>
#include <numeric>

#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

bool are_interchangeable(const Buffer& a, const Buffer& b) {
  return a.kind == Buffer::Kind::Temporary && b.kind == Buffer::Kind::Temporary &&
         a.type.dtype == b.type.dtype &&
         span_of(a.type.shape, a.strides) == span_of(b.type.shape, b.strides);
}

/// True if the body uses `operand` only to load, before `store`, the element that it stores, and
/// uses the stored buffer nowhere else.
bool may_overwrite(const std::vector<Instr>& body, const Instr& store, BufferId operand) {
  return std::ranges::all_of(body, [&](const Instr& instr) {
    if (!instr.accesses() || &instr == &store) return true;
    if (instr.buffer != operand) return instr.buffer != store.buffer;
    return instr.kind == Instr::Kind::Load && &instr < &store && instr.expr == store.expr;
  });
}

/// Null unless the step has one stage, all of whose iterations are independent.
std::vector<Instr>* pointwise_body(ProgramStep& step) {
  auto* call = std::get_if<Call>(&step.action);
  Kernel* kernel =
      call != nullptr && call->epilogue ? &*call->epilogue : std::get_if<Kernel>(&step.action);
  if (kernel == nullptr || kernel->stages.size() != 1) return nullptr;
  Stage& stage = kernel->stages[0];
  const bool is_plain = !stage.has_loop(Loop::Kind::Reduce) && !stage.has_loop(Loop::Kind::Serial);
  return is_plain ? &stage.body : nullptr;
}

void rename_buffers(Kernel& kernel, const std::vector<BufferId>& homes) {
  for (Stage& stage : kernel.stages) {
    for (Instr& instr : stage.body) {
      if (instr.accesses()) instr.buffer = homes[instr.buffer];
    }
  }
}

void rename_buffers(Call& call, const std::vector<BufferId>& homes) {
  for (TensorRef& argument : call.arguments) argument.buffer = homes[argument.buffer];
  for (TensorRef& result : call.results) result.buffer = homes[result.buffer];
  for (Prologue& prologue : call.prologues) rename_buffers(prologue.kernel, homes);
  if (call.epilogue) rename_buffers(*call.epilogue, homes);
}

/// Moves a temporary that a GEMM's epilogue overwrites into the output that it ends in, as for a
/// sum of matmuls.
void accumulate_in_output(Program& program, int position, const Instr& store,
                          const std::vector<Instr>& body, const std::vector<Lifetime>& lifetimes) {
  const Buffer& output = program.buffers[store.buffer];
  const auto is_plain = [](const ProgramStep& step) {
    const auto* call = std::get_if<Call>(&step.action);
    return call == nullptr || is_gemm(call->callee);
  };
  for (const Instr& load : body) {
    if (load.kind != Instr::Kind::Load) continue;
    const BufferId id = load.buffer;
    const Buffer& sum = program.buffers[id];
    if (sum.kind != Buffer::Kind::Temporary || lifetimes[id].last != position ||
        sum.type != output.type || sum.strides != output.strides ||
        !may_overwrite(body, store, id) || std::get<Call>(program.steps[position].action).takes(id))
      continue;
    const auto steps = std::span(program.steps).first(position + 1).subspan(lifetimes[id].first);
    if (!std::ranges::all_of(steps, is_plain)) continue;
    std::vector<BufferId> homes(program.buffers.size());
    std::iota(homes.begin(), homes.end(), 0);
    homes[id] = store.buffer;
    for (ProgramStep& step : steps)
      std::visit([&](auto& action) { rename_buffers(action, homes); }, step.action);
    return;
  }
}

}  // namespace

void overwrite_dead_operands(Program& program) {
  std::vector<Lifetime> lifetimes = lifetimes_of(program);
  std::vector<BufferId> homes(program.buffers.size());
  std::iota(homes.begin(), homes.end(), 0);
  for (int position = 0; position < std::ssize(program.steps); ++position) {
    ProgramStep& step = program.steps[position];
    std::visit([&](auto& action) { rename_buffers(action, homes); }, step.action);
    std::vector<Instr>* body = pointwise_body(step);
    if (body == nullptr) continue;
    const auto* call = std::get_if<Call>(&step.action);
    for (Instr& store : *body) {
      // An index that is read from memory can name one element twice.
      if (store.kind != Instr::Kind::Store || lifetimes[store.buffer].first != position ||
          store.expr.uses(AtomKind::Value)) {
        continue;
      }
      if (call != nullptr && program.buffers[store.buffer].kind == Buffer::Kind::Output)
        accumulate_in_output(program, position, store, *body, lifetimes);
      const auto load = std::ranges::find_if(*body, [&](const Instr& instr) {
        const BufferId id = instr.buffer;
        return instr.kind == Instr::Kind::Load && lifetimes[id].last == position &&
               are_interchangeable(program.buffers[id], program.buffers[store.buffer]) &&
               may_overwrite(*body, store, id) && (call == nullptr || !call->takes(id));
      });
      if (load == body->end()) continue;
      lifetimes[load->buffer].last = lifetimes[store.buffer].last;
      store.buffer = homes[store.buffer] = load->buffer;
    }
  }
}

}  // namespace braze::lowering
