#include "lowering/ir/verifier.h"

#include <algorithm>
#include <set>

#include "graph/ir/block_mask.h"
#include "graph/ir/standard_attention.h"
#include "graph/ir/verifier.h"
#include "lowering/ir/printer.h"

namespace braze::lowering {
namespace {

std::size_t operand_count(const Instr& instr) {
  if (instr.kind == Instr::Kind::Apply) return op_info(instr.op).operands;
  return instr.has_effect() || instr.accumulates() || instr.kind == Instr::Kind::Clamp ? 1 : 0;
}

class ProgramVerifier {
 public:
  explicit ProgramVerifier(const Program& program)
      : program_(program), first_writer_(program.buffers.size(), -1) {
    operands_.hints = program.hints;
    operands_.lower_bounds = program.lower_bounds;
  }

  std::optional<Violation> run() && {
    try {
      check_all();
      return std::nullopt;
    } catch (const Error& error) {
      const std::string where = instr_ != nullptr ? fmt::format("`{}`: ", to_string(*instr_)) : "";
      return Violation{step_, buffer_, where + error.what()};
    }
  }

 private:
  void check_all() {
    for (buffer_ = 0; buffer_ < std::ssize(program_.buffers); ++buffer_) {
      check_layout(program_.buffers[buffer_].type, program_.buffers[buffer_].strides);
    }
    for (step_ = 0; step_ < std::ssize(program_.steps); ++step_) {
      std::visit([&](const auto& action) { check(action); }, program_.steps[step_].action);
      const ProgramStep& step = program_.steps[step_];
      if (is_frozen(step, program_)) check_frozen(step);
      ensure(!step.joins_previous ||
                 (step_ > 0 && can_join(step) && can_join(program_.steps[step_ - 1])),
             "it cannot join the step before");
    }
    step_ = -1;
    for (buffer_ = 0; buffer_ < std::ssize(program_.buffers); ++buffer_) {
      ensure(program_.buffers[buffer_].kind != Buffer::Kind::Output || holds_values(buffer_),
             "the output b{} is never written", buffer_);
    }
  }

  [[nodiscard]] bool can_join(const ProgramStep& step) const {
    const auto* call = std::get_if<Call>(&step.action);
    return !is_frozen(step, program_) && (call == nullptr || is_any_gemm(call->callee));
  }

  void check_frozen(const ProgramStep& step) const {
    const Footprint footprint = footprint_of(step);
    for (const BufferId id : footprint.reads) {
      ensure(program_.buffers[id].is_frozen(), "a frozen step reads b{}, which is not frozen", id);
    }
    for (const BufferId id : footprint.writes) {
      ensure(program_.buffers[id].kind == Buffer::Kind::Frozen, "a frozen step writes b{}", id);
    }
  }

  void check_size(const Expr& size) const { check_scope(size, {}, {}); }

  void check_scope(const Expr& expr, std::span<const Loop> loops,
                   std::span<const Instr> earlier) const {
    expr.for_each_variable([&](const Atom& atom) {
      const auto id = static_cast<std::size_t>(atom.id);
      bool known = atom.kind == AtomKind::Symbol && id < program_.hints.size();
      if (atom.kind == AtomKind::Loop) {
        known = std::ranges::any_of(loops, [&](const Loop& loop) {
          return loop.variable.as_atom()->id == atom.id && loop.extent() == atom.extent();
        });
      } else if (atom.kind == AtomKind::Value) {
        known = id < earlier.size() && earlier[id].kind == Instr::Kind::Clamp &&
                earlier[id].expr == atom.extent();
      }
      if (!known) fail(ErrorKind::Internal, "{} is not in scope", to_string(Expr::from_atom(atom)));
    });
  }

  void check_layout(const TensorType& type, const Strides& strides) const {
    ensure(type.shape.size() == strides.size(), "a tensor has one stride per axis");
    for (const Expr& extent : type.shape) check_size(extent);
    for (const Expr& stride : strides) check_size(stride);
  }

  [[nodiscard]] bool holds_values(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    return first_writer_[id] >= 0 || buffer.kind == Buffer::Kind::Input ||
           is_empty(buffer.type.shape);
  }

  const Buffer& access(BufferId id, DType dtype, bool writes) {
    ensure(id >= 0 && id < std::ssize(program_.buffers), "there is no buffer b{}", id);
    const Buffer& buffer = program_.buffers[id];
    ensure(buffer.type.dtype == dtype, "b{} holds {}", id, dtype_name(buffer.type.dtype));
    ensure(writes || holds_values(id), "b{} is read before it is written", id);
    if (writes && first_writer_[id] < 0) first_writer_[id] = step_;
    ensure(buffer.kind != Buffer::Kind::Local || first_writer_[id] == step_ ||
               is_empty(buffer.type.shape),
           "b{} is local to another kernel", id);
    return buffer;
  }

  void check(const Call& call) {
    Node node{call.callee, {}, {}};
    ensure(is_call(node), "this node cannot be called");
    const bool is_host = node.as<node::HostCall>() != nullptr;
    ensure(has_effect(node) || !call.results.empty(), "this call needs a result");
    for (const auto& [operand, kernel] : call.prologues) {
      ensure(node.as<node::Matmul>() && operand < 2 && kernel.outer.size() == 1,
             "a prologue has one loop, over an operand of a matmul");
      check(kernel);
    }
    for (const auto* tensors : {&call.arguments, &call.results}) {
      const bool writes = tensors == &call.results;
      for (const TensorRef& tensor : *tensors) {
        check_layout(tensor.type, tensor.strides);
        check_size(tensor.offset);
        const Buffer::Kind kind = access(tensor.buffer, tensor.type.dtype, writes).kind;
        const bool is_fused = writes ? call.epilogue.has_value()
                                     : std::ranges::count(call.prologues, &tensor - tensors->data(),
                                                          &Prologue::operand) == 1;
        ensure(
            (kind == Buffer::Kind::Local) == is_fused,
            "only what comes from a prologue or goes to an epilogue is local, and b{} breaks that",
            tensor.buffer);
        ensure(!writes || is_host == (kind == Buffer::Kind::HostResult),
               "b{} cannot be this call's result", tensor.buffer);
        ensure(!writes || !call.takes(tensor.buffer), "a call reads and writes b{}", tensor.buffer);
      }
    }
    operands_.nodes.clear();
    for (const TensorRef& argument : call.arguments) {
      node.inputs.push_back(static_cast<NodeId>(operands_.nodes.size()));
      operands_.nodes.push_back({node::Input{}, {}, argument.type});
    }
    node.type = has_effect(node) ? TensorType{DType::Bool, {}} : call.results[0].type;
    verify(operands_, node, static_cast<NodeId>(operands_.nodes.size()));
    ensure(!attention_settings(node.kind) || as_standard_attention(node.kind) ||
               has_generated_score_mod(node.kind),
           "no kernel has these subgraphs");
    if (!is_host) {
      std::vector<TensorType> types = result_types(operands_, node);
      if (has_effect(node)) types.erase(types.begin());
      if (node.as<node::Attention>() && call.results.size() == 1) types.resize(1);
      ensure(std::ranges::equal(call.results, types, {}, &TensorRef::type),
             "this call has other results");
    }
    if (!call.epilogue) return;
    ensure(is_any_gemm(node.kind), "this call cannot have an epilogue");
    check(*call.epilogue);
  }

  void check(const Kernel& kernel) {
    for (const Loop& loop : kernel.outer) {
      ensure(loop.kind == Loop::Kind::Parallel, "outer loops are parallel");
    }
    for (const Stage& stage : kernel.stages) {
      std::vector<Loop> loops = kernel.outer;
      loops.insert(loops.end(), stage.loops.begin(), stage.loops.end());
      check_loops(loops);
      for (std::size_t id = 0; id < stage.body.size(); ++id) {
        instr_ = &stage.body[id];
        const auto earlier = std::span(stage.body).first(id);
        check_scope(instr_->expr, loops, earlier);
        check_operands(*instr_, earlier);
        check_settings(*instr_, stage);
      }
      instr_ = nullptr;
    }
  }

  void check_loops(const std::vector<Loop>& loops) const {
    std::set<int> ids;
    for (const Loop& loop : loops) {
      const Atom* atom = loop.variable.as_atom();
      if (atom == nullptr || atom->kind != AtomKind::Loop || atom->id >= program_.loop_count) {
        fail(ErrorKind::Internal, "{} is no loop variable", to_string(loop.variable));
      }
      ensure(ids.insert(atom->id).second, "two nested loops are both j{}", atom->id);
      check_size(loop.extent());
    }
  }

  static void check_operands(const Instr& instr, std::span<const Instr> earlier) {
    const auto dtype_of = [&](InstrId id) {
      ensure(id >= 0 && id < std::ssize(earlier) && !earlier[id].has_effect(),
             "%{} is no earlier value", id);
      return earlier[id].dtype;
    };
    if (instr.predicate != kAlways) {
      ensure(instr.kind == Instr::Kind::Load || instr.kind == Instr::Kind::Store,
             "only loads and stores have predicates");
      ensure(dtype_of(instr.predicate) == DType::Bool, "a predicate is bool");
    }
    ensure(instr.operands.size() == operand_count(instr), "wrong number of operands");
    std::vector<DType> dtypes(instr.operands.size());
    std::ranges::transform(instr.operands, dtypes.begin(), dtype_of);
    if (instr.kind == Instr::Kind::Apply) {
      const std::string_view problem = dtype_problem(instr.op, dtypes, instr.dtype);
      ensure(problem.empty(), "{}", problem);
    } else {
      ensure(dtypes.empty() || dtypes[0] == instr.dtype, "the operand has the wrong dtype");
    }
  }

  void check_settings(const Instr& instr, const Stage& stage) {
    using enum Instr::Kind;
    if (instr.accesses()) {
      const Buffer& buffer = access(instr.buffer, instr.dtype, instr.writes());
      ensure(!instr.writes() || buffer.kind != Buffer::Kind::HostResult,
             "only the host writes its results");
    }
    if (instr.accumulates()) {
      ensure(accepts(instr.op, instr.dtype) && identity(instr.op, instr.dtype),
             "the op cannot combine this dtype");
      ensure(!stage.has_loop(instr.kind == Scan ? Loop::Kind::Reduce : Loop::Kind::Serial),
             "a scan needs serial loops, and a reduction needs reduce loops");
    }
    if (instr.kind == Constant) {
      ensure(std::holds_alternative<double>(instr.constant) == is_float(instr.dtype),
             "the value is not of this dtype");
    } else if (instr.kind == Index || instr.kind == Clamp) {
      ensure(instr.dtype == DType::I64, "an index is int64");
      if (instr.kind == Clamp) check_size(instr.expr);
    } else if (instr.kind == Test || instr.kind == Assert) {
      ensure(instr.dtype == DType::Bool, "a condition is bool");
      ensure(instr.kind == Test || static_cast<std::size_t>(instr.tag) < program_.faults.size(),
             "there is no fault #{}", instr.tag);
    } else if (instr.kind == Reduce) {
      for (const Loop& loop : stage.loops) {
        ensure(loop.kind != Loop::Kind::Reduce || !instr.expr.uses(loop.variable),
               "the result's place depends on a reduce loop");
      }
    }
  }

  const Program& program_;
  std::vector<int> first_writer_;  ///< A step, by buffer.
  Graph operands_;                 ///< A call's arguments, for the rules of the graph IR.
  int step_ = -1;
  BufferId buffer_ = -1;
  const Instr* instr_ = nullptr;
};

}  // namespace

std::optional<Violation> find_violation(const Program& program) {
  return ProgramVerifier(program).run();
}

void verify(const Program& program) {
  const auto violation = find_violation(program);
  if (!violation) return;
  if (violation->step < 0)
    fail(ErrorKind::Internal, "bad buffer b{}: {}", violation->buffer, violation->problem);
  fail(ErrorKind::Internal, "bad step {}: {}\n{}", violation->step, violation->problem,
       to_string(program.steps[violation->step]));
}

}  // namespace braze::lowering
