#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "graph/ir/storage.h"

namespace braze::lowering {

/// The position of an instruction in its stage's body. The variable v`k` in an expression is the
/// result of instruction k, which is a Clamp.
using InstrId = int;
inline constexpr InstrId kAlways = -1;

struct Instr {
  enum class Kind : std::uint8_t {
    Constant,  ///< `constant`
    Index,     ///< `expr`, as int64
    Test,      ///< `expr` >= 0
    Clamp,     ///< The operand, forced into [0, `expr`)
    Apply,     ///< `op`(operands)
    Load,      ///< `buffer`[`expr`], or 0 where the predicate is false
    Scan,      ///< The operand combined by `op` over the Serial loops so far
    Store,     ///< `buffer`[`expr`] = the operand, where the predicate is true
    Reduce,    ///< `buffer`[`expr`] = the operand combined by `op` over the Reduce loops
    Assert,    ///< Raises fault number `tag` unless the operand is true
  };

  Kind kind = Kind::Constant;
  DType dtype = DType::F32;
  std::vector<InstrId> operands = {};
  Op op = Op::Add;
  Scalar constant = std::int64_t{0};
  BufferId buffer = -1;
  Expr expr = {};
  InstrId predicate = kAlways;
  /// Writes with the same tag are parts of one tensor, and never overlap.
  int tag = 0;

  [[nodiscard]] bool writes() const { return kind == Kind::Store || kind == Kind::Reduce; }
  [[nodiscard]] bool accesses() const { return writes() || kind == Kind::Load; }
  [[nodiscard]] bool has_effect() const { return writes() || kind == Kind::Assert; }
  [[nodiscard]] bool accumulates() const { return kind == Kind::Reduce || kind == Kind::Scan; }
};

struct Loop {
  enum class Kind : std::uint8_t {
    Parallel,  ///< Iterations are independent.
    Reduce,    ///< Iterations may be combined in any order.
    Serial,    ///< Iterations run in order.
  };

  Expr variable;
  Kind kind = Kind::Parallel;

  [[nodiscard]] const Expr& extent() const { return variable.as_atom()->extent(); }
};

/// One loop nest, outermost loop first, around straight-line code.
struct Stage {
  std::vector<Loop> loops;
  std::vector<Instr> body;

  [[nodiscard]] bool accumulates() const;
  [[nodiscard]] bool has_loop(Loop::Kind kind) const;
};

/// Parallel outer loops around stages that run in order. One iteration of them is a row, and each
/// row has Local buffers of its own. A kernel knows no target.
struct Kernel {
  std::vector<Loop> outer;
  std::vector<Stage> stages;
};

/// Computes an operand of a Matmul, which is then Local, a few lines at a time as they are needed.
/// Its one outer loop runs over the rows of the left operand, or the columns of the right one.
struct Prologue {
  int operand = 0;
  Kernel kernel;
};

/// A node that is not computed element by element, on tensors in memory: see is_call().
struct Call {
  NodeKind callee;
  std::vector<TensorRef> arguments;
  std::vector<TensorRef> results;
  /// Pointwise work on a Matmul's or Conv's result, which is then Local. Its loops are the
  /// result's rows, if there are several, and columns.
  std::optional<Kernel> epilogue = {};
  std::vector<Prologue> prologues = {};

  /// True for the buffers of its arguments, and those that its prologues use.
  [[nodiscard]] bool takes(BufferId buffer) const;
};

/// True for the nodes that become a Call.
bool is_call(const Node& node);

struct ProgramStep {
  std::variant<Kernel, Call> action;
  std::vector<int> origins;  ///< Positions in Program::origins, ascending.
  /// It runs with the step before, as one step of the executable. See passes/merge_steps.h.
  bool joins_previous = false;

  /// The step's kernel, or its prologues and its epilogue.
  [[nodiscard]] std::vector<const Kernel*> kernels() const;
};

/// A graph as steps that run in order.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<ProgramStep> steps;
  std::vector<node::Assert> faults;
  std::vector<std::int64_t> hints;
  LowerBounds lower_bounds;
  std::vector<Origin> origins;
  int loop_count = 0;

  Loop new_loop(const Expr& extent, Loop::Kind kind) {
    return {Expr::variable(AtomKind::Loop, loop_count++, extent), kind};
  }
};

/// The buffers that a step uses, each list ascending.
struct Footprint {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
};
Footprint footprint_of(const ProgramStep& step);

/// True for a step that writes Frozen buffers: it runs only when frozen inputs have changed.
bool is_frozen(const ProgramStep& step, const Program& program);

/// Every instruction of the kernel that reads or writes memory.
std::vector<const Instr*> accesses_of(const Kernel& kernel);

/// True unless the two accesses may run in either order, whatever their offsets.
bool conflict(const Instr& a, const Instr& b);

}  // namespace braze::lowering
