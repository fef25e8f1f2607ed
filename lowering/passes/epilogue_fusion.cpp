#include <algorithm>
#include <iterator>

#include "lowering/ir/loop_transforms.h"
#include "lowering/ir/step_order.h"
#include "lowering/passes/fusion_rules.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

/// The offset at which a pointwise kernel reads `buffer`, if it has only one.
std::optional<Expr> only_read_of(const Kernel& kernel, BufferId buffer) {
  if (kernel.stages.size() != 1 || !kernel.stages[0].loops.empty()) return std::nullopt;
  std::optional<Expr> offset;
  for (const Instr& instr : kernel.stages[0].body) {
    if (instr.kind == Instr::Kind::Assert || instr.accumulates()) return std::nullopt;
    if (!instr.accesses() || instr.buffer != buffer) continue;
    if (instr.writes() || instr.predicate != kAlways || offset.value_or(instr.expr) != instr.expr) {
      return std::nullopt;
    }
    offset = instr.expr;
  }
  return offset;
}

/// The kernel with loops over the rows and columns of the call's result, if it reads each element
/// of that once and the rest of its memory along the columns.
std::optional<Kernel> as_epilogue(Kernel kernel, const Call& call, Program& program) {
  const TensorRef& result = call.results[0];
  const Expr& columns = columns_of(call);
  const auto offset = only_read_of(kernel, result.buffer);
  const auto rows = exact_div(numel(result.type.shape), columns);
  if (!offset || !rows || columns == 1) return std::nullopt;
  const Loop row = program.new_loop(*rows, Loop::Kind::Parallel);
  const Loop column = program.new_loop(columns, Loop::Kind::Parallel);
  const Expr flat = row.variable * columns + column.variable;

  Expr covered = 1;
  Expr rest = *offset;
  while (!kernel.outer.empty()) {
    const auto loop = std::ranges::find_if(
        kernel.outer, [&](const Loop& own) { return slice_stride(*offset, own) == covered; });
    if (loop == kernel.outer.end()) return std::nullopt;
    const Expr period = covered * loop->extent();
    substitute(kernel, loop->variable,
               floor_div(flat, covered) - loop->extent() * floor_div(flat, period));
    rest = rest - covered * loop->variable;
    covered = period;
    kernel.outer.erase(loop);
  }
  if (rest != 0 || covered != *rows * columns) return std::nullopt;

  for (const Instr* access : accesses_of(kernel)) {
    const auto stride = access->expr.stride_along(column.variable);
    if (stride != Expr(0) && stride != Expr(1)) return std::nullopt;
    const bool is_argument =
        std::ranges::count(call.arguments, access->buffer, &TensorRef::buffer) > 0;
    if (access->writes() && is_argument) return std::nullopt;
  }
  if (*rows != 1) kernel.outer.push_back(row);
  kernel.outer.push_back(column);
  return kernel;
}

}  // namespace

const Expr& columns_of(const Call& call) {
  const Shape& shape = call.results[0].type.shape;
  return std::holds_alternative<node::Conv>(call.callee) ? shape[1] : shape.back();
}

void fuse_epilogues(Program& program, const std::function<bool(const Call&)>& takes_epilogue) {
  const auto count = static_cast<int>(program.steps.size());
  std::vector<std::vector<int>> users(program.buffers.size());
  std::vector<int> host_calls_before(count + 1);
  for (int step = 0; step < count; ++step) {
    const bool is_host = host_call_of(program.steps[step]) != nullptr;
    host_calls_before[step + 1] = host_calls_before[step] + (is_host ? 1 : 0);
    const Footprint footprint = footprint_of(program.steps[step]);
    for (const BufferId buffer : footprint.writes) users[buffer].push_back(step);
    for (const BufferId buffer : footprint.reads) users[buffer].push_back(step);
  }
  StepOrder order(program);
  // Of two calls with one reader, the later takes it, so that neither has to move.
  for (int early = count - 1; early >= 0; --early) {
    auto* call = std::get_if<Call>(&program.steps[early].action);
    if (call == nullptr || call->epilogue || !takes_epilogue(*call)) continue;
    const BufferId result = call->results[0].buffer;
    if (program.buffers[result].kind != Buffer::Kind::Temporary || users[result].size() != 2)
      continue;
    const int late = users[result][1];
    const auto* reader = std::get_if<Kernel>(&program.steps[late].action);
    if (reader == nullptr || order.home_of(late) != late) continue;
    const auto home = order.place_for_both(early, late);
    // A host call may wait for a collective, and the matmul is meant to run meanwhile.
    if (!home || host_calls_before[*home] != host_calls_before[early]) continue;
    call->epilogue = as_epilogue(*reader, *call, program);
    if (!call->epilogue) continue;
    program.buffers[result].kind = Buffer::Kind::Local;
    ProgramStep fused{std::move(*call), {}};
    std::ranges::set_union(program.steps[early].origins, program.steps[late].origins,
                           std::back_inserter(fused.origins));
    program.steps[early] = program.steps[late] = {};
    program.steps[*home] = std::move(fused);
    order.merge(*home == early ? late : early, *home);
  }
  order.remove_merged_steps(program);
}

}  // namespace braze::lowering
