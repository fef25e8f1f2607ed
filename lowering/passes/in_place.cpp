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
  for (Prologue& prologue : call.prologues) rename_buffers(prologue.kernel, homes);
  if (call.epilogue) rename_buffers(*call.epilogue, homes);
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
