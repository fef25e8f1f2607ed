#include "codegen_cpu/emit/stage_emitter.h"

#include <algorithm>
#include <utility>

#include "codegen/expression_printer.h"
#include "runtime/arena.h"

namespace braze::codegen_cpu {
namespace {

/// A float32 sum moves into a float64 total after at most this many additions in a chain.
constexpr std::int64_t kLongestChain = 64;
/// Independent accumulators that hide the latency of a row reduction.
constexpr int kChains = kVectorsTogether;

/// A column reduction reads this many rows side by side, few enough for hardware prefetchers.
constexpr std::int64_t kBlockRows = 16;
constexpr std::int64_t kStripColumns = 1024;
constexpr std::int64_t kLongestUnrolledBody = 48;
constexpr std::int64_t kMostUnrolledVectors = 8;
constexpr std::int64_t kLongestUnrolledRow = 1024;

using Contents = std::function<void()>;

/// A range of a loop's iterations, as C++.
struct Range {
  std::string variable;
  std::string begin;
  std::string end;
  std::optional<std::int64_t> extent;  ///< Of the whole loop, if that is a constant.
};

bool needs_wide_total(const Instr& instr) {
  return instr.op == Op::Add && instr.dtype == DType::F32;
}

class StageEmitter {
 public:
  StageEmitter(const Schedule& schedule, std::size_t index, CodeWriter& out)
      : schedule_(schedule),
        plan_(schedule.stages[index]),
        stage_(schedule.detached.kernel.stages[index]),
        lanes_(plan_.lanes),
        out_(out) {
    for (std::size_t k = 0; k < stage_.loops.size(); ++k) {
      const Loop& loop = stage_.loops[k];
      if (k == plan_.vector_loop) {
        vector_ = loop;
      } else if (k != plan_.tile_loop) {
        const bool is_inner = stage_.accumulates() && loop.kind != Loop::Kind::Parallel;
        (is_inner ? accumulated_ : enclosing_).push_back(loop);
      }
    }
    if (vector_ && vector_->kind == Loop::Kind::Parallel && !plan_.tile_loop &&
        (!stage_.accumulates() || has_short_columns()))
      unroll_inner_loops();
  }

  void emit() {
    each(Instr::Kind::Assert, [&](InstrId id, const Instr&) {
      out_.line("auto holds{} = constant<u8, {}>(1);", id, lanes_);
    });
    nest(enclosing_, [&] {
      if (plan_.tile_loop) {
        emit_tiles(vector_.value(), stage_.loops[*plan_.tile_loop]);
      } else if (!stage_.accumulates()) {
        sweep([&] { nest(unrolled_, [&] { emit_body(); }, true); });
      } else if (vector_ && vector_->kind == Loop::Kind::Reduce) {
        emit_row_reduction();
      } else if (scans_in_lanes()) {
        start_accumulators(1);
        sweep([&] { emit_body(); });
      } else if (has_short_columns()) {
        emit_short_columns();
      } else {
        emit_long_columns();
      }
    });
    each(Instr::Kind::Assert, [&](InstrId id, const Instr& instr) {
      out_.line("if (!{}[0] && !*status) *status = faults[{}] + 1;",
                folded(Op::And, fmt::format("holds{}", id)), instr.tag);
    });
  }

 private:
  static Expr count_of(std::span<const Loop> loops) {
    Expr count = 1;
    for (const Loop& loop : loops) count *= loop.extent();
    return count;
  }

  [[nodiscard]] bool has_short_columns() const {
    return stage_.has_loop(Loop::Kind::Serial) ||
           provably_le(count_of(accumulated_),
                       accumulated_.size() == 1 ? kBlockRows : kLongestChain);
  }

  [[nodiscard]] bool scans_in_lanes() const {
    return vector_ && vector_->kind == Loop::Kind::Serial;
  }

  /// Takes the short loops that come after the vector loop from around it.
  void unroll_inner_loops() {
    std::vector<Loop> inner;
    for (const Loop& loop : std::span(stage_.loops).subspan(plan_.vector_loop.value() + 1)) {
      if (loop.kind == Loop::Kind::Parallel) inner.push_back(loop);
    }
    if (!are_unrolled(inner)) return;
    std::erase_if(enclosing_, [&](const Loop& loop) {
      return std::ranges::count(inner, loop.variable, &Loop::variable) > 0;
    });
    unrolled_ = std::move(inner);
  }

  [[nodiscard]] ExpressionPrinter printer() const {
    return {stage_, vector_ ? vector_->variable : Expr(), lanes_};
  }

  [[nodiscard]] Range range_of(const Loop& loop) const {
    const std::string name = to_string(loop.variable);
    Range range{name, "0", to_string(loop.extent()), loop.extent().as_constant()};
    for (const Run& run : schedule_.runs) {
      if (run.loop.variable != loop.variable) continue;
      range.begin = to_string(run.start);
      range.end = name + "_end";
    }
    return range;
  }

  void each(Instr::Kind kind, const std::function<void(InstrId, const Instr&)>& visit) const {
    for (InstrId id = 0; id < std::ssize(stage_.body); ++id) {
      if (stage_.body[id].kind == kind) visit(id, stage_.body[id]);
    }
  }

  void loop(const Range& range, const Contents& contents) {
    out_.block(fmt::format("for (i64 {0} = {1}; {0} < {2}; ++{0})", range.variable, range.begin,
                           range.end),
               contents);
  }

  void nest(std::span<const Loop> loops, const Contents& contents, bool unrolls = false) {
    if (loops.empty()) {
      contents();
      return;
    }
    if (unrolls && std::ssize(stage_.body) <= kLongestUnrolledBody) out_.line("#pragma unroll");
    loop(range_of(loops.front()), [&] { nest(loops.subspan(1), contents, unrolls); });
  }

  /// Cuts `range` into pieces of `size` that start at the variable `name`.
  void in_pieces(const Range& range, const std::string& name, std::int64_t size,
                 const std::function<void(const Range&)>& contents) {
    out_.block(fmt::format("for (i64 {0} = {1}; {0} < {2}; {0} += {3})", name, range.begin,
                           range.end, size),
               [&] {
                 out_.line("const i64 {0}_end = min({0} + {1}, {2});", name, size, range.end);
                 contents({range.variable, name, name + "_end", range.extent});
               });
  }

  /// Unrolling a short row makes constants of the masks for its padding.
  [[nodiscard]] bool has_constant_masks(const Range& range) const {
    const auto is_mask = [&](const Instr& instr) {
      return instr.kind == Instr::Kind::Test && instr.expr.uses(vector_.value().variable);
    };
    if (range.begin != "0" || !range.extent || lanes_ == 1) return false;
    const std::int64_t copies =
        are_unrolled(accumulated_) ? count_of(accumulated_).constant_term() : 1;
    const std::int64_t vectors = *range.extent / lanes_;
    return vectors <= kMostUnrolledVectors && unrolled_.empty() &&
           vectors * copies * std::ssize(stage_.body) <= kLongestUnrolledRow &&
           std::ranges::any_of(stage_.body, is_mask);
  }

  /// Whole vectors, then the same code for a last one under a mask. The range starts at a multiple
  /// of the lane count, and only the loop's own end is ragged.
  void sweep(const Range& range, const Contents& contents) {
    out_.block("", [&] {
      const std::string& i = range.variable;
      out_.line("i64 {} = {};", i, range.begin);
      const int wide = lanes_ * plan_.together;
      const bool has_wide = wide > lanes_ && range.extent.value_or(wide) >= wide;
      if (has_wide) sweep_wide(range, contents);
      const bool is_done =
          has_wide && schedule_.runs.empty() && range.extent.value_or(1) % wide == 0;
      if (!is_done && range.extent.value_or(lanes_) >= lanes_) {
        if (has_constant_masks(range)) out_.line("#pragma unroll");
        out_.block(fmt::format("for (; {0} + {1} <= {2}; {0} += {1})", i, lanes_, range.end), [&] {
          out_.line("const All active;");
          contents();
        });
      }
      if (range.extent.value_or(1) % lanes_ != 0) {
        out_.block(fmt::format("if ({} < {})", i, range.end), [&] {
          out_.line("const First active{{{} - {}}};", range.end, i);
          contents();
        });
      }
    });
  }

  /// Several vectors as one long one. A reduction's chains are its parts meanwhile.
  void sweep_wide(const Range& range, const Contents& contents) {
    const int narrow = std::exchange(lanes_, lanes_ * plan_.together);
    each(Instr::Kind::Reduce, [&](InstrId id, const Instr&) {
      out_.line("auto wide{0} = join(join(sofar{0}_0, sofar{0}_1), join(sofar{0}_2, sofar{0}_3));",
                id);
    });
    out_.block(
        fmt::format("for (; {0} + {1} <= {2}; {0} += {1})", range.variable, lanes_, range.end),
        [&] {
          out_.line("const All active;");
          contents();
        });
    lanes_ = narrow;
    each(Instr::Kind::Reduce, [&](InstrId id, const Instr&) {
      for (int k = 0; k < kChains; ++k)
        out_.line("sofar{0}_{1} = slice<{2}, {3}>(wide{0});", id, k, lanes_, k * lanes_);
    });
  }

  void sweep(const Contents& contents) {
    if (vector_) {
      sweep(range_of(*vector_), contents);
      return;
    }
    out_.line("const All active;");
    contents();
  }

  static std::string combiner(Op op) {
    return fmt::format("[](auto a, auto b) {{ return {}(a, b); }}", op_info(op).name);
  }

  [[nodiscard]] std::string folded(Op op, const std::string& vector) const {
    return lanes_ == 1 ? vector : fmt::format("fold_lanes({}, {})", vector, combiner(op));
  }

  [[nodiscard]] std::string identity_of(const Instr& instr, DType dtype) const {
    return constant_text(identity(instr.op, dtype).value_or(0.0), dtype, lanes_);
  }

  void start_accumulators(int chains) {
    const auto start = [&](InstrId id, const Instr& instr) {
      for (int chain = 0; chain < chains; ++chain) {
        out_.line("auto sofar{}_{} = {};", id, chain, identity_of(instr, instr.dtype));
      }
    };
    each(Instr::Kind::Reduce, start);
    each(Instr::Kind::Scan, start);
  }

  /// A sum of squares is fused, which saves an instruction and only rounds less.
  [[nodiscard]] std::string combined(const std::string& sofar, const Instr& instr,
                                     const ExpressionPrinter& print) const {
    const Instr& term = stage_.body[instr.operands[0]];
    const bool adds_square = instr.op == Op::Add && is_float(instr.dtype) &&
                             term.kind == Instr::Kind::Apply && term.op == Op::Mul &&
                             term.operands[0] == term.operands[1];
    if (adds_square) return fmt::format("fma({0}, {0}, {1})", print.wide(term.operands[0]), sofar);
    return fmt::format("{}({}, {})", op_info(instr.op).name, sofar, print.wide(instr.operands[0]));
  }

  void emit_body(int chains = 1) {
    const ExpressionPrinter print = printer();
    for (const Prefetch& ahead : plan_.prefetches) {
      const std::int64_t per_line =
          kCacheLine / byte_size(schedule_.detached.buffers[ahead.buffer].type.dtype);
      for (std::int64_t lane = 0; lane < lanes_; lane += per_line) {
        out_.line("__builtin_prefetch(b{} + ({}), 0, 2);", ahead.buffer,
                  to_string(ahead.offset + lane));
      }
    }
    for (InstrId id = 0; id < std::ssize(stage_.body); ++id) {
      const Instr& instr = stage_.body[id];
      if (instr.kind == Instr::Kind::Assert) {
        out_.line("holds{0} = keep(active, bit_and(holds{0}, {1}), holds{0});", id,
                  print.wide(instr.operands[0]));
      } else if (instr.accumulates() && scans_in_lanes()) {
        out_.line("const auto x{0} = {1}(sofar{0}_0, scan_lanes({2}, {3}, {4}));", id,
                  op_info(instr.op).name, print.wide(instr.operands[0]),
                  identity_of(instr, instr.dtype), combiner(instr.op));
        out_.line("sofar{0}_0 = x{0}[{1}];", id, lanes_ - 1);
      } else if (instr.accumulates() && lanes_ > plan_.lanes) {
        out_.line("wide{} = {};", id, combined(fmt::format("wide{}", id), instr, print));
      } else if (instr.accumulates()) {
        out_.line("const auto x{0} = keep(active, {1}, sofar{0}_0);", id,
                  combined(fmt::format("sofar{}_0", id), instr, print));
        // The chains take turns, which needs no unrolling.
        for (int k = 1; k < chains; ++k) out_.line("sofar{0}_{1} = sofar{0}_{2};", id, k - 1, k);
        out_.line("sofar{0}_{1} = x{0};", id, chains - 1);
      } else {
        out_.line("{}", print.statement(id));
      }
    }
  }

  static std::string joined_chains(InstrId id, const Instr& instr, int first, int count) {
    if (count == 1) return fmt::format("sofar{}_{}", id, first);
    return fmt::format("{}({}, {})", op_info(instr.op).name,
                       joined_chains(id, instr, first, count / 2),
                       joined_chains(id, instr, first + (count / 2), count / 2));
  }

  /// The lanes hold parts of one result.
  void emit_row_reduction() {
    const Range whole = range_of(*vector_);
    // The innermost loops whose vectors all fit in the chains, with no total between them.
    Expr vectors = ceil_div(vector_->extent(), lanes_);
    std::size_t outer = accumulated_.size();
    const auto fits = [](const Expr& count) { return provably_le(count, kLongestChain * kChains); };
    for (; outer > 0 && fits(vectors * accumulated_[outer - 1].extent()); --outer)
      vectors *= accumulated_[outer - 1].extent();
    const int chains = provably_le(vectors, 2 * kChains) ? 1 : kChains;
    if (chains == 1) plan_.together = 1;
    const auto has_total = [&](const Instr& instr) {
      return (outer > 0 || !fits(vectors)) && instr.kind == Instr::Kind::Reduce &&
             needs_wide_total(instr);
    };
    start_accumulators(chains);
    each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
      if (has_total(instr)) out_.line("auto total{} = {};", id, identity_of(instr, DType::F64));
    });
    const auto add_up = [&](const Range& piece) {
      nest(std::span(accumulated_).subspan(outer),
           [&] { sweep(piece, [&] { emit_body(chains); }); });
      each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
        if (!has_total(instr)) return;
        out_.line("total{} += cast<f64>({});", id, joined_chains(id, instr, 0, chains));
        for (int k = 0; k < chains; ++k) out_.line("sofar{}_{} = 0;", id, k);
      });
    };
    nest(std::span(accumulated_).first(outer), [&] {
      if (fits(vectors) || std::ranges::none_of(stage_.body, has_total)) return add_up(whole);
      in_pieces(whole, "chunk", kLongestChain * chains * lanes_, add_up);
    });
    out_.line("const All active;");
    each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
      const std::string result =
          has_total(instr)
              ? fmt::format("cast<f32>({})", folded(instr.op, fmt::format("total{}", id)))
              : folded(instr.op, joined_chains(id, instr, 0, chains));
      out_.line("{}", ExpressionPrinter(stage_, 0, 1).store(instr, result));
    });
  }

  /// Each lane has a result of its own, which stays in a register.
  void emit_short_columns() {
    const auto emit_columns = [&] {
      start_accumulators(1);
      nest(accumulated_, [&] { emit_body(); }, are_unrolled(accumulated_));
      each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
        out_.line("{}", printer().store(instr, fmt::format("sofar{}_0", id)));
      });
    };
    sweep([&] { nest(unrolled_, emit_columns, true); });
  }

  /// Each lane has a result of its own, kept in an array while blocks of rows stream by.
  void emit_long_columns() {
    in_pieces(range_of(*vector_), "strip", kStripColumns, [&](const Range& strip) {
      const auto total = [&](InstrId id) {
        return fmt::format("totals{}[({} - strip) / {}]", id, strip.variable, lanes_);
      };
      each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
        const DType dtype = needs_wide_total(instr) ? DType::F64 : instr.dtype;
        out_.line("Vec<{}, {}> totals{}[{}];", register_type(dtype), lanes_, id,
                  kStripColumns / lanes_);
        out_.line("for (i64 {0} = strip; {0} < strip_end; {0} += {1}) {2} = {3};", strip.variable,
                  lanes_, total(id), identity_of(instr, dtype));
      });
      nest(std::span(accumulated_).first(accumulated_.size() - 1), [&] {
        in_pieces(range_of(accumulated_.back()), "block", kBlockRows, [&](const Range& block) {
          sweep(strip, [&] {
            start_accumulators(1);
            loop(block, [&] { emit_body(); });
            each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
              out_.line("{0} = {1}({0}, {2}(sofar{3}_0));", total(id), op_info(instr.op).name,
                        needs_wide_total(instr) ? "cast<f64>" : "", id);
            });
          });
        });
      });
      sweep(strip, [&] {
        each(Instr::Kind::Reduce, [&](InstrId id, const Instr& instr) {
          const char* narrow = needs_wide_total(instr) ? "cast<f32>" : "";
          out_.line("{}", printer().store(instr, fmt::format("{}({})", narrow, total(id))));
        });
      });
    });
  }

  /// Blocks of two loops. Transposed accesses use a tile that is filled before the block or written
  /// out after it.
  void emit_tiles(const Loop& along, const Loop& across) {
    const Tiles& tiles = plan_.tiles;
    const int first_id = schedule_.detached.loop_count;
    const Expr top = Expr::variable(AtomKind::Loop, first_id, across.extent());
    const Expr left = Expr::variable(AtomKind::Loop, first_id + 1, along.extent());
    const Expr in_tile = (across.variable - top) * tiles.stride + along.variable - left;
    std::vector<std::string> before;
    std::vector<std::string> after;
    BufferId next_tile = tiles.first;
    for (Instr& instr : stage_.body) {
      if (!is_transposed(instr, along, across)) continue;
      const std::string memory =
          fmt::format("b{} + ({}), {}", instr.buffer, to_string(instr.expr),
                      to_string(instr.expr.stride_along(along.variable).value_or(0)));
      const std::string tile =
          fmt::format("b{} + ({}), {}", next_tile, to_string(in_tile), tiles.stride);
      if (instr.writes()) {
        after.push_back(
            fmt::format("transpose_tile<{}>({}, {}, height, width);", lanes_, memory, tile));
      } else {
        before.push_back(fmt::format("fetch_later_tile<{}>({});", lanes_, memory));
        before.push_back(
            fmt::format("transpose_tile<{}>({}, {}, width, height);", lanes_, tile, memory));
      }
      instr.buffer = next_tile++;
      instr.expr = in_tile;
    }
    const auto in_squares = [&](const Range& rows, const Range& columns,
                                const std::vector<std::string>& lines) {
      if (lines.empty()) return;
      in_pieces(columns, columns.variable, lanes_, [&](const Range& narrow) {
        in_pieces(rows, rows.variable, lanes_, [&](const Range& low) {
          out_.line("const i64 height = {} - {};", low.end, low.begin);
          out_.line("const i64 width = {} - {};", narrow.end, narrow.begin);
          for (const std::string& line : lines) out_.line("{}", line);
        });
      });
    };
    in_pieces(range_of(across), to_string(top), tiles.height, [&](const Range& rows) {
      in_pieces(range_of(along), to_string(left), tiles.width, [&](const Range& columns) {
        in_squares(rows, columns, before);
        loop(rows, [&] { sweep(columns, [&] { emit_body(); }); });
        in_squares(rows, columns, after);
      });
    });
  }

  const Schedule& schedule_;
  StageSchedule plan_;
  Stage stage_;
  int lanes_;
  CodeWriter& out_;
  std::optional<Loop> vector_;
  std::vector<Loop> enclosing_;
  std::vector<Loop> unrolled_;     ///< Inside the vector loop.
  std::vector<Loop> accumulated_;  ///< The other loops that accumulators live across.
};

}  // namespace

void emit_stage(const Schedule& schedule, std::size_t index, CodeWriter& out) {
  out.block("", [&] { StageEmitter(schedule, index, out).emit(); });
}

}  // namespace braze::codegen_cpu
