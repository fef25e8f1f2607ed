#include "codegen_gpu/emit/stage_emitter.h"

#include "codegen/expression_printer.h"
#include "lowering/passes/passes.h"

namespace braze::codegen_gpu {
namespace {

using Form = GpuStage::Form;

/// A thread's float32 sum of more terms than this has a float64 total.
constexpr std::int64_t kLongestChain = 64;

std::string combiner(Op op) {
  return fmt::format("[](auto a, auto b) {{ return {}(a, b); }}", op_info(op).name);
}

class StageEmitter {
 public:
  StageEmitter(const GpuSchedule& schedule, std::size_t index, KernelWriter& out)
      : schedule_(schedule),
        plan_(schedule.stages[index]),
        stage_(schedule.detached.kernel.stages[index]),
        counters_(counters_of(plan_.spread, plan_.lanes)),
        lanes_(plan_.lanes * schedule.row_lanes),
        vector_(plan_.lanes > 1 ? plan_.spread.back().variable
                : lanes_ > 1    ? schedule.detached.kernel.outer.back().variable
                                : Expr()),
        printer_(stage_, vector_, lanes_),
        out_(out) {}

  void emit() {
    if (plan_.waits) out_.line("__syncthreads();");
    out_.block("", [&] {
      nest(plan_.around, [&] {
        if (plan_.form == Form::Independent) {
          take_turns([&] { emit_own_results(); });
        } else if (plan_.form == Form::Replicated) {
          where("live", lanes_, [&] { emit_own_results(); });
        } else if (plan_.form == Form::Reduction) {
          emit_reduction();
        } else {
          emit_scan();
        }
      });
    });
  }

 private:
  [[nodiscard]] Expr turns() const { return ceil_div(combinations(counters_), schedule_.team); }

  [[nodiscard]] bool is_long_sum(const Instr& instr) const {
    Expr terms = plan_.form == Form::Reduction ? turns() : 1;
    for (const Loop& loop : plan_.within) terms *= loop.extent();
    return instr.kind == Instr::Kind::Reduce && instr.op == Op::Add && instr.dtype == DType::F32 &&
           !provably_le(terms, kLongestChain);
  }

  void each_accumulator(const std::function<void(InstrId, const Instr&)>& visit) const {
    for (InstrId id = 0; id < std::ssize(stage_.body); ++id) {
      if (stage_.body[id].accumulates()) visit(id, stage_.body[id]);
    }
  }

  void loop(const Expr& variable, const Expr& extent, const Contents& contents) {
    out_.block(
        fmt::format("for (i64 {0} = 0; {0} < {1}; ++{0})", to_string(variable), to_string(extent)),
        contents);
  }

  void nest(std::span<const Loop> loops, const Contents& contents) {
    if (loops.empty()) return contents();
    // Each turn is already a copy of these loops, so whole copies of their bodies would spill.
    if (plan_.is_unrolled) out_.line("BZ_PRAGMA(unroll 4)");
    loop(loops[0].variable, loops[0].extent(), [&] { nest(loops.subspan(1), contents); });
  }

  /// Writes `contents` for the lanes that are within the vector's loop, if `condition` holds.
  void where(const std::string& condition, int lanes, const Contents& contents) {
    out_.block(fmt::format("if ({})", condition), [&] {
      if (lanes == 1) {
        out_.line("const All active;");
        return contents();
      }
      const auto early = schedule_.ends.find(vector_);
      const Expr end = early != schedule_.ends.end() ? early->second : vector_.as_atom()->extent();
      const bool is_ragged = mod(end, lanes) != 0;
      out_.line("const i64 {} = {};", to_string(schedule_.first_lane), to_string(vector_));
      const bool may_be_short = is_ragged || early != schedule_.ends.end();
      out_.with_lanes(lanes, is_ragged, to_string(may_be_short ? end - vector_ : Expr(lanes)),
                      contents);
    });
  }

  void each_turn(const Contents& contents) {
    if (plan_.is_unrolled) out_.line("BZ_UNROLL");
    loop(schedule_.turn, turns(), [&] {
      out_.line("const i64 item = {} * {} + member;", to_string(schedule_.turn), schedule_.team);
      out_.line("const bool has_item = live && item < {};", to_string(combinations(counters_)));
      contents();
    });
  }

  void take_turns(const Contents& contents) {
    const auto do_item = [&](std::string condition) {
      out_.decode(counters_, "item");
      for (const Loop& loop : plan_.spread) {
        const auto end = schedule_.ends.find(loop.variable);
        if (end != schedule_.ends.end())
          condition += fmt::format(" && {} < {}", to_string(loop.variable), to_string(end->second));
      }
      where(condition, lanes_, contents);
    };
    if (plan_.is_unrolled || provably_le(turns(), 1))
      return each_turn([&] { do_item("has_item"); });
    // In this form, the compiler can start the loads of several turns before it waits for one.
    out_.line("BZ_PRAGMA(unroll {})", plan_.turns_at_once);
    out_.block(fmt::format("for (i64 item = member; live && item < {}; item += {})",
                           to_string(combinations(counters_)), schedule_.team),
               [&] { do_item("true"); });
  }

  void start_accumulators() {
    each_accumulator([&](InstrId id, const Instr& instr) {
      out_.line("auto sofar{} = {};", id,
                constant_text(identity(instr.op, instr.dtype).value_or(0.0), instr.dtype,
                              plan_.form == Form::Scan ? 1 : lanes_));
      if (is_long_sum(instr)) out_.line("LongSum<{}> total{};", lanes_, id);
    });
  }

  [[nodiscard]] std::string accumulated(InstrId id) const {
    return is_long_sum(stage_.body[id]) ? fmt::format("total{0}.plus(sofar{0})", id)
                                        : fmt::format("sofar{}", id);
  }

  /// The start of a write, which all threads of the team reach but one is enough to make.
  [[nodiscard]] std::string_view once(const Instr& write) const {
    return schedule_.homes[write.buffer] == Home::Register ? "" : "if (member == 0) ";
  }

  void emit_atomic(const Instr& store) {
    const Op op = combining_op(stage_).value();
    const std::string guard =
        store.predicate == kAlways ? "" : fmt::format("if (x{}[0]) ", store.predicate);
    const std::string operands = fmt::format("b{} + ({}), x{}", store.buffer, to_string(store.expr),
                                             stage_.body[store.operands[0]].operands[1]);
    if (op == Op::Add) {
      out_.line("{}add_atomically({});", guard, operands);
    } else {
      out_.line("{}combine_atomically({}, {});", guard, operands, combiner(op));
    }
  }

  void emit_accumulation(InstrId id, const Instr& instr) {
    const std::string term = printer_.wide(instr.operands[0]);
    if (plan_.form == Form::Scan) {
      // Lanes without an element come last, and the carry that they spoil is not used again.
      out_.line("const auto x{0} = Row::scan({1}, sofar{0}, {2});", id, term, combiner(instr.op));
      return;
    }
    out_.line("const auto x{0} = sofar{0} = keep(active, {1}(sofar{0}, {2}), sofar{0});", id,
              op_info(instr.op).name, term);
    if (is_long_sum(instr)) out_.line("total{0}.drain(sofar{0});", id);
  }

  void emit_body() {
    for (InstrId id = 0; id < std::ssize(stage_.body); ++id) {
      const Instr& instr = stage_.body[id];
      if (instr.accumulates()) {
        emit_accumulation(id, instr);
      } else if (instr.kind == Instr::Kind::Assert) {
        out_.line("{}require({}, active, status, fault{});",
                  plan_.form == Form::Scan ? "if (has_item) " : "",
                  printer_.wide(instr.operands[0]), instr.tag);
      } else if (!instr.writes()) {
        out_.line("{}", printer_.statement(id));
      } else if (schedule_.is_atomic) {
        emit_atomic(instr);
      } else {
        out_.line("{}{}",
                  plan_.form == Form::Scan         ? "if (has_item) "
                  : plan_.form == Form::Replicated ? once(instr)
                                                   : "",
                  printer_.statement(id));
      }
    }
  }

  void emit_own_results() {
    start_accumulators();
    nest(plan_.within, [&] { emit_body(); });
    each_accumulator([&](InstrId id, const Instr& instr) {
      if (!instr.writes()) return;
      out_.line("{}{}", plan_.form == Form::Replicated ? once(instr) : "",
                printer_.store(instr, accumulated(id)));
    });
  }

  void emit_reduction() {
    start_accumulators();
    take_turns([&] { emit_body(); });
    const ExpressionPrinter of_row(stage_, vector_, schedule_.row_lanes);
    each_accumulator([&](InstrId id, const Instr& instr) {
      const std::string own =
          plan_.lanes > 1 ? fmt::format("fold_lanes({}, {})", accumulated(id), combiner(instr.op))
                          : accumulated(id);
      out_.line("const auto whole{} = Row::reduce({}, {});", id, own, combiner(instr.op));
      where("live", schedule_.row_lanes, [&] {
        out_.line("{}{}", once(instr), of_row.store(instr, fmt::format("whole{}", id)));
      });
    });
  }

  /// Every thread runs the body, as the scan in its middle needs them all.
  void emit_scan() {
    start_accumulators();
    each_turn([&] {
      out_.decode(counters_, fmt::format("min(item, {})", to_string(combinations(counters_) - 1)));
      if (lanes_ == 1 || mod(plan_.spread.back().extent(), lanes_) == 0) {
        out_.line("const All active;");
      } else {
        out_.line("const First active{{{}}};", to_string(plan_.spread.back().extent() - vector_));
      }
      emit_body();
    });
  }

  const GpuSchedule& schedule_;
  const GpuStage& plan_;
  const Stage& stage_;
  std::vector<Counter> counters_;
  int lanes_;
  Expr vector_;  ///< The variable along which the lanes lie.
  ExpressionPrinter printer_;
  KernelWriter& out_;
};

}  // namespace

void emit_gpu_stage(const GpuSchedule& schedule, std::size_t index, KernelWriter& out) {
  StageEmitter(schedule, index, out).emit();
}

std::vector<Counter> counters_of(std::span<const Loop> loops, int lanes) {
  std::vector<Counter> counters;
  for (const Loop& loop : loops) counters.push_back({to_string(loop.variable), loop.extent()});
  if (!counters.empty()) counters.back().lanes = lanes;
  return counters;
}

}  // namespace braze::codegen_gpu
