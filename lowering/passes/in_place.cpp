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

/// True if the kernel uses `operand` only to load, before `store` and in its stage, the element
/// that it stores, and uses the stored buffer nowhere else.
bool may_overwrite(const Kernel& kernel, const Stage& stage, const Instr& store, BufferId operand) {
  return std::ranges::all_of(kernel.stages, [&](const Stage& other) {
    return std::ranges::all_of(other.body, [&](const Instr& instr) {
      if (!instr.accesses() || &instr == &store) return true;
      if (instr.buffer != operand) return instr.buffer != store.buffer;
      return instr.kind == Instr::Kind::Load && &other == &stage && &instr < &store &&
             instr.expr == store.expr;
    });
  });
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

class Overwriter {
 public:
  explicit Overwriter(Program& program)
      : program_(program), lifetimes_(lifetimes_of(program)), homes_(program.buffers.size()) {
    std::iota(homes_.begin(), homes_.end(), 0);
  }

  void run() {
    for (position_ = 0; position_ < std::ssize(program_.steps); ++position_) {
      ProgramStep& step = program_.steps[position_];
      rename(step);
      auto* call = std::get_if<Call>(&step.action);
      Kernel* kernel =
          call != nullptr && call->epilogue ? &*call->epilogue : std::get_if<Kernel>(&step.action);
      if (kernel == nullptr) continue;
      for (Stage& stage : kernel->stages) {
        if (stage.has_loop(Loop::Kind::Reduce) || stage.has_loop(Loop::Kind::Serial)) continue;
        // On a GPU, all the threads of a row run its stages that have no loops.
        if (stage.loops.empty() && kernel->stages.size() > 1) continue;
        for (Instr& instr : stage.body) consider(call, *kernel, stage, instr);
      }
    }
  }

 private:
  void rename(ProgramStep& step) const {
    std::visit([&](auto& action) { rename_buffers(action, homes_); }, step.action);
  }

  void consider(const Call* call, const Kernel& kernel, const Stage& stage, Instr& store) {
    // An index that is read from memory can name one element twice.
    if (store.kind != Instr::Kind::Store || lifetimes_[store.buffer].first != position_ ||
        store.expr.uses(AtomKind::Value))
      return;
    for (const Instr& load : stage.body) {
      const BufferId id = load.buffer;
      if (load.kind != Instr::Kind::Load || lifetimes_[id].last != position_ ||
          !may_overwrite(kernel, stage, store, id) || (call != nullptr && call->takes(id)))
        continue;
      if (are_interchangeable(program_.buffers[id], program_.buffers[store.buffer])) {
        lifetimes_[id].last = lifetimes_[store.buffer].last;
        store.buffer = homes_[store.buffer] = id;
        return;
      }
      if (call != nullptr && move_into_output(id, store.buffer)) return;
    }
  }

  /// A sum of matmuls then grows in the output that it ends in.
  bool move_into_output(BufferId sum, BufferId output) {
    const Buffer& from = program_.buffers[sum];
    const Buffer& to = program_.buffers[output];
    if (from.kind != Buffer::Kind::Temporary || to.kind != Buffer::Kind::Output ||
        from.type != to.type || from.strides != to.strides)
      return false;
    const auto steps =
        std::span(program_.steps).first(position_ + 1).subspan(lifetimes_[sum].first);
    const auto is_kernel_or_gemm = [](const ProgramStep& step) {
      const auto* call = std::get_if<Call>(&step.action);
      return call == nullptr || is_any_gemm(call->callee);
    };
    if (!std::ranges::all_of(steps, is_kernel_or_gemm)) return false;
    std::ranges::replace(homes_, sum, output);
    for (ProgramStep& step : steps) rename(step);
    return true;
  }

  Program& program_;
  std::vector<Lifetime> lifetimes_;
  std::vector<BufferId> homes_;
  int position_ = 0;
};

}  // namespace

void overwrite_dead_operands(Program& program) { Overwriter(program).run(); }

}  // namespace braze::lowering
