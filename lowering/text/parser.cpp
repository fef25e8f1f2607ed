#include "lowering/text/parser.h"

#include <algorithm>
#include <limits>

#include "graph/text/parser.h"
#include "graph/text/text_reader.h"
#include "lowering/ir/printer.h"
#include "lowering/ir/verifier.h"

namespace braze::lowering {
namespace {

/// Passes number their new loops from the largest that is there.
constexpr int kMaxLoopId = std::numeric_limits<int>::max() / 2;

class ProgramParser {
 public:
  Program run(std::string_view text) && {
    in_.read(text, [&] { read_line(); });
    if (const auto violation = find_violation(program_)) {
      const int line =
          violation->step < 0 ? buffer_lines_[violation->buffer] : step_lines_[violation->step];
      fail(ErrorKind::InvalidArgument, "line {}: {}", line, violation->problem);
    }
    return std::move(program_);
  }

 private:
  void read_line() {
    if (in_.sees("%")) {
      std::vector<Stage>& stages = current_kernel().stages;
      ensure(!stages.empty(), "an instruction belongs to a stage");
      read_instr(stages.back().body);
    } else if (in_.accept("stage")) {
      auto& kernel = current_kernel();
      enter(kernel.outer);
      kernel.stages.push_back({read_loops(), {}});
    } else {
      enter({});
      read_outside_stage();
    }
  }

  void read_outside_stage() {
    if (in_.accept("and")) {
      ensure(!program_.steps.empty() && (in_.sees("kernel") || in_.sees("call")),
             "`and` joins two steps");
      read_outside_stage();
      program_.steps.back().joins_previous = true;
    } else if (in_.accept("symbol")) {
      in_.symbol(program_.hints, program_.lower_bounds);
    } else if (in_.sees("assert")) {
      program_.faults.push_back(std::get<node::Assert>(read_node_kind(in_)));
    } else if (in_.accept("origin")) {
      program_.origins.push_back({in_.quoted(), in_.quoted(), in_.quoted()});
    } else if (in_.accept("from")) {
      in_.list("[", "]", [&] { read_origin_of_step(); });
    } else if (in_.accept("kernel")) {
      add_step(Kernel{read_loops(), {}});
    } else if (in_.accept("call")) {
      add_step(Call{read_node_kind(in_), {}, {}});
    } else if (in_.accept("epilogue")) {
      current<Call>().epilogue = Kernel{read_loops(), {}};
    } else if (in_.accept("prologue")) {
      ensure(!current<Call>().epilogue, "a prologue comes before the epilogue");
      current<Call>().prologues.push_back({in_.number(), {read_loops(), {}}});
    } else if (in_.accept("argument")) {
      current<Call>().arguments.push_back(read_tensor());
    } else if (in_.accept("result")) {
      current<Call>().results.push_back(read_tensor());
    } else {
      in_.new_id('b', program_.buffers.size());
      in_.expect("=");
      program_.buffers.push_back({static_cast<Buffer::Kind>(in_.choice(kBufferKindNames)),
                                  in_.number(), in_.type(), in_.exprs(), in_.accept("frozen")});
      buffer_lines_.push_back(in_.line());
    }
  }

  void read_origin_of_step() {
    const int origin = in_.number();
    ensure(!program_.steps.empty(), "this line belongs to a step");
    ensure(origin < std::ssize(program_.origins), "there is no origin {}", origin);
    program_.steps.back().origins.push_back(origin);
  }

  void add_step(std::variant<Kernel, Call> action) {
    program_.steps.push_back({std::move(action), {}});
    step_lines_.push_back(in_.line());
  }

  template <class Action>
  Action& current() {
    ensure(!program_.steps.empty() && std::holds_alternative<Action>(program_.steps.back().action),
           "this line belongs to a {}", std::is_same_v<Action, Call> ? "call" : "kernel");
    return std::get<Action>(program_.steps.back().action);
  }

  Kernel& current_kernel() {
    Call* call =
        program_.steps.empty() ? nullptr : std::get_if<Call>(&program_.steps.back().action);
    if (call != nullptr && call->epilogue) return *call->epilogue;
    return call != nullptr && !call->prologues.empty() ? call->prologues.back().kernel
                                                       : current<Kernel>();
  }

  /// Leaves only the symbols and these loops in scope.
  void enter(const std::vector<Loop>& loops) {
    in_.forget(AtomKind::Value);
    in_.forget(AtomKind::Loop);
    for (const Loop& loop : loops) {
      in_.declare(AtomKind::Loop, loop.variable.as_atom()->id, loop.extent());
    }
  }

  std::vector<Loop> read_loops() {
    std::vector<Loop> loops;
    in_.list("(", ")", [&] {
      const auto kind = static_cast<Loop::Kind>(in_.choice(kLoopKindNames));
      loops.push_back({in_.variable(AtomKind::Loop), kind});
      const Atom* variable = loops.back().variable.as_atom();
      if (variable == nullptr) fail(ErrorKind::InvalidArgument, "a loop of extent 1 is left out");
      ensure(variable->id < kMaxLoopId, "a loop's number is below {}", kMaxLoopId);
      program_.loop_count = std::max(program_.loop_count, variable->id + 1);
    });
    return loops;
  }

  std::pair<BufferId, Expr> read_place() {
    const BufferId buffer = in_.id('b');
    in_.expect("[");
    const Expr offset = in_.expr();
    in_.expect("]");
    return {buffer, offset};
  }

  TensorRef read_tensor() {
    const auto [buffer, offset] = read_place();
    return {buffer, offset, in_.type(), in_.exprs()};
  }

  Instr read_operation() {
    using enum Instr::Kind;
    if (in_.accept("constant")) return {.kind = Constant, .constant = in_.scalar()};
    if (in_.accept("index")) return {.kind = Index, .expr = in_.expr()};
    if (in_.accept("test")) return {.kind = Test, .expr = in_.expr()};
    if (in_.accept("clamp")) return {.kind = Clamp, .expr = in_.expr()};
    if (in_.accept("load")) return {.kind = Load};
    if (in_.accept("scan")) return {.kind = Scan, .op = in_.op()};
    if (in_.accept("store")) return {.kind = Store};
    if (in_.accept("reduce")) return {.kind = Reduce, .op = in_.op()};
    if (in_.accept("assert")) return {.kind = Assert};
    return {.kind = Apply, .op = in_.op()};
  }

  void read_instr(std::vector<Instr>& body) {
    in_.new_id('%', body.size());
    in_.expect("=");
    const DType dtype = in_.dtype();
    Instr instr = read_operation();
    instr.dtype = dtype;
    instr.constant =
        instr.kind == Instr::Kind::Constant ? convert(instr.constant, dtype) : Scalar();
    if (instr.accesses()) std::tie(instr.buffer, instr.expr) = read_place();
    if (instr.has_effect()) instr.tag = in_.id('#');
    while (const auto operand = in_.accept_id('%')) instr.operands.push_back(*operand);
    if (in_.accept("if")) instr.predicate = in_.id('%');
    if (instr.kind == Instr::Kind::Clamp) {
      in_.declare(AtomKind::Value, static_cast<int>(body.size()), instr.expr);
    }
    body.push_back(std::move(instr));
  }

  TextReader in_;
  Program program_;
  std::vector<int> buffer_lines_;
  std::vector<int> step_lines_;
};

}  // namespace

Program parse_program(std::string_view text) { return ProgramParser().run(text); }

}  // namespace braze::lowering
