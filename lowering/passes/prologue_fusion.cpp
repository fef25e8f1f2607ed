#include <algorithm>
#include <iterator>
#include <set>

#include "lowering/ir/estimates.h"
#include "lowering/ir/loop_transforms.h"
#include "lowering/ir/step_order.h"
#include "lowering/passes/fusion_rules.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

/// A smaller operand stays in the cache anyway.
constexpr double kLeastOperandBytes = 2 << 20;
/// The other operand is read again for each few lines, so it has to stay in the cache.
constexpr double kMostOtherBytes = 1 << 19;

/// Leaves the kernel one outer loop, whose iterations are the lines of `operand`.
bool loop_over_lines(Kernel& kernel, const TensorRef& operand, int line_axis, Program& program) {
  const Expr& lines = operand.type.shape[line_axis];
  const Expr& depth = operand.type.shape[1 - line_axis];
  const auto offset = [&] {
    const std::vector<const Instr*> accesses = accesses_of(kernel);
    return (*std::ranges::find(accesses, operand.buffer, &Instr::buffer))->expr;
  };
  for (const Loop& loop : std::vector(kernel.outer)) {
    const auto stride = slice_stride(offset(), loop);
    if (const auto inner = stride ? exact_div(depth, *stride) : std::nullopt)
      split_loop(kernel, loop.variable, *inner, program);
  }
  const auto is_line = [&](const Loop& loop) {
    return loop.extent() == lines &&
           std::ranges::all_of(accesses_of(kernel), [&](const Instr* access) {
             return access->buffer != operand.buffer || selects_slice(access->expr, depth, loop);
           });
  };
  for (std::size_t k = kernel.outer.size(); k-- > 0;) {
    if (!is_line(kernel.outer[k])) push_loop_inward(kernel, Expr(kernel.outer[k].variable));
  }
  return kernel.outer.size() == 1;
}

/// The prologue that `producer` would be for argument `k` of the matmul, if that is legal and pays.
std::optional<Kernel> as_prologue(const ProgramStep& producer, const ProgramStep& matmul, int k,
                                  Program& program) {
  const Estimates estimates(program.hints);
  const auto bytes = [&](const TensorType& type) {
    return estimates.elements(type.shape) * byte_size(type.dtype);
  };
  const std::vector<TensorRef>& operands = std::get<Call>(matmul.action).arguments;
  const TensorRef& operand = operands[k];
  const Shape& shape = operand.type.shape;
  if (!std::holds_alternative<Kernel>(producer.action) || has_check(producer) ||
      shape.size() != 2 || operand.type.dtype != DType::F32 || operand.offset != 0 ||
      operand.strides[1 - k] != 1 || operand.strides[k] != shape[1 - k] ||
      numel(shape) != numel(program.buffers[operand.buffer].type.shape) ||
      operand.buffer == operands[1 - k].buffer || bytes(operand.type) < kLeastOperandBytes ||
      bytes(operands[1 - k].type) > kMostOtherBytes)
    return std::nullopt;

  const auto is_local = [&](BufferId id) {
    return program.buffers[id].kind == Buffer::Kind::Local;
  };
  const Footprint own = footprint_of(producer);
  const Footprint later = footprint_of(matmul);
  double read_bytes = 0;
  for (const BufferId id : own.reads) {
    if (std::ranges::binary_search(later.writes, id)) return std::nullopt;
    if (!is_local(id)) read_bytes += bytes(program.buffers[id].type);
  }
  const auto is_private = [&](BufferId id) { return id == operand.buffer || is_local(id); };
  const bool is_in_epilogue = std::ranges::any_of(matmul.kernels(), [&](const Kernel* kernel) {
    return std::ranges::count(accesses_of(*kernel), operand.buffer, &Instr::buffer) > 0;
  });
  if (2 * read_bytes > bytes(operand.type) || is_in_epilogue ||
      !std::ranges::all_of(own.writes, is_private))
    return std::nullopt;
  Kernel kernel = std::get<Kernel>(producer.action);
  // A Local buffer has room for one iteration of the outer loops, so those must stay as they are.
  if (own.writes.size() > 1 && (kernel.outer.size() != 1 || kernel.outer[0].extent() != shape[k]))
    return std::nullopt;
  return loop_over_lines(kernel, operand, k, program) ? std::optional(kernel) : std::nullopt;
}

}  // namespace

void fuse_prologues(Program& program, const std::function<bool(const Call&)>& takes_prologue) {
  std::vector<std::set<int>> users(program.buffers.size());
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const auto [reads, writes] = footprint_of(program.steps[step]);
    for (const BufferId id : reads) users[id].insert(step);
    for (const BufferId id : writes) users[id].insert(step);
  }
  StepOrder order(program);
  for (int late = 0; late < std::ssize(program.steps); ++late) {
    ProgramStep& step = program.steps[late];
    auto* call = std::get_if<Call>(&step.action);
    if (call == nullptr || !std::holds_alternative<node::Matmul>(call->callee)) continue;
    for (const int k : {0, 1}) {
      const BufferId buffer = call->arguments[k].buffer;
      if (program.buffers[buffer].kind != Buffer::Kind::Temporary || users[buffer].size() != 2)
        continue;
      const int early = *users[buffer].begin();
      ProgramStep& producer = program.steps[early];
      std::optional<Kernel> kernel = as_prologue(producer, step, k, program);
      if (!kernel || !order.can_delay(early, late) || !takes_prologue(*call)) continue;
      call->prologues.push_back({k, std::move(*kernel)});
      program.buffers[buffer].kind = Buffer::Kind::Local;
      std::vector<int> origins;
      std::ranges::set_union(producer.origins, step.origins, std::back_inserter(origins));
      step.origins = std::move(origins);
      order.merge(early, late);
    }
  }
  order.remove_merged_steps(program);
}

}  // namespace braze::lowering
