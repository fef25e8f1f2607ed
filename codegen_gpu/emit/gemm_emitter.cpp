#include <algorithm>
#include <array>
#include <bit>

#include "codegen/expression_printer.h"
#include "codegen_gpu/emit/emitters.h"
#include "codegen_gpu/emit/gemm_problem.h"
#include "codegen_gpu/emit/gemm_tiles.h"
#include "codegen_gpu/emit/kernel_writer.h"
#include "codegen_gpu/emit/schedule.h"
#include "lowering/ir/body_builder.h"
#include "lowering/ir/layout.h"
#include "lowering/passes/passes.h"

namespace braze::codegen_gpu {
namespace {

class GemmEmitter {
 public:
  GemmEmitter(const Call& call, const EmitContext& context, const GemmProblem& problem,
              GemmTile tile)
      : call_(call),
        program_(context.program),
        architecture_(context.architecture),
        estimates_(program_.hints),
        problem_(problem),
        dtype_(call.arguments[0].type.dtype),
        // PyTorch has another setting for convolutions, which it need not follow.
        is_tf32_(context.tf32 && architecture_.has_tf32() && dtype_ == DType::F32 &&
                 !problem.is_conv),
        lanes_(16 / byte_size(dtype_)),
        tile_(tile),
        threads_(tile.waves_down * tile.waves_across * architecture_.wave),
        out_(threads_) {}

  GpuKernel emit() && {
    if (tile_.rows == 1) return std::move(*this).emit_rows();
    const Expr tiles = combinations(corner());
    const std::int64_t hinted_splits = splits_at(tiles, program_.hints);
    const int adders = static_cast<int>(std::min<std::uint64_t>(
        std::bit_floor<std::uint64_t>(std::max<std::int64_t>(hinted_splits / 4, 1)), threads_ / 8));
    int result_lanes = 0;
    out_.for_each_block(tile_.splits ? std::nullopt : std::optional(tiles), [&] {
      if (tile_.splits)
        out_.line("const i64 tile = div(block, parts), part = block - tile * parts;");
      emit_corner(tile_.splits ? "tile" : "block");
      const bool left_across = emit_reader(0, problem_.left, "first_row", "end_row", problem_.rows);
      const bool right_across = problem_.quantized == nullptr &&
                                emit_reader(1, problem_.right, "first_column",
                                            to_string(problem_.columns), problem_.columns);
      if (problem_.quantized != nullptr) {
        emit_packed();
        out_.line(
            "const auto read1 = [&](int line, i64 depth) {{ return packed.read<{}>(first_column + "
            "line, depth); }};",
            dtype_name(dtype_));
      }
      result_lanes = emit_finish();
      out_.line("using Tile = Gemm<{}, {}, {}, {}, {}, {}, {}, {}, {}>;", type_name(), tile_.rows,
                tile_.columns, tile_.depth, tile_.waves_down, tile_.waves_across, left_across,
                right_across, result_lanes);
      if (tile_.splits) return emit_split(adders, result_lanes);
      out_.line("Tile::run(0, end_depth, read0, read1, finish);");
    });

    GpuKernel kernel = std::move(out_).finish();
    kernel.kind = problem_.is_conv ? "conv" : "matmul";
    kernel.schedule = fmt::format(
        "{}tiles of {} x {} x {} in {} on {}{}{}", problem_.is_conv ? "an implicit GEMM, " : "",
        tile_.rows, tile_.columns, tile_.depth, type_name(),
        is_tf32_ ? "MMA" : architecture_.multiplier(dtype_), describe_weights(),
        tile_.splits ? fmt::format(", split-K in {}", hinted_splits) : "");
    const std::int64_t pieces =
        divided_up(std::int64_t{tile_.rows} * tile_.columns / result_lanes, threads_ / adders);
    kernel.grid =
        [tiles, pieces, tile = tile_, depth = problem_.depth, lds_bytes = tile_.lds_bytes(dtype_),
         units = architecture_.compute_units](std::span<const std::int64_t> symbols) -> Grid {
      const std::int64_t count = tiles.evaluate(symbols);
      if (!tile.splits) return {{{count}}, lds_bytes};
      const std::int64_t share = depth_of_split(tile, count, depth.evaluate(symbols), units);
      const std::int64_t splits = divided_up(depth.evaluate(symbols), share);
      if (splits <= 1) return {{{count, {1, 1, share}}}, lds_bytes};
      return {{{count * splits, {splits, splits, share}}, {count * pieces, {pieces, splits, 0}}},
              lds_bytes,
              count * splits * tile.rows * tile.columns * byte_size(DType::F32)};
    };
    return kernel;
  }

 private:
  GpuKernel emit_rows() && {
    const Expr blocks = combinations(corner());
    out_.for_each_block(blocks, [&] {
      emit_corner("block");
      emit_packed();
      out_.add_tensor("left", call_.arguments[0], "const f32");
      if (problem_.quantized->rounds_left)
        out_.add_tensor("factors", call_.arguments[3], "const f32");
      const int lanes = emit_finish();
      out_.line(
          "packed.multiply_row<{}, {}>(left + first_row * {}, {}, first_column, end_depth, "
          "finish);",
          threads_, lanes, to_string(problem_.depth),
          problem_.quantized->rounds_left ? "factors" : "nullptr");
    });
    GpuKernel kernel = std::move(out_).finish();
    kernel.kind = "matmul";
    kernel.schedule =
        fmt::format("{} threads for each row and panel{}", threads_, describe_weights());
    kernel.grid = [blocks, lds_bytes = 16 * threads_](std::span<const std::int64_t> symbols) {
      return Grid{{{blocks.evaluate(symbols)}}, lds_bytes};
    };
    return kernel;
  }

  [[nodiscard]] std::string describe_weights() const {
    std::string text = call_.arguments[1].type.dtype == DType::I8 ? ", from int8 weights" : "";
    if (problem_.quantized != nullptr)
      text = fmt::format(", from packed int{} weights in groups", problem_.quantized->bits);
    return problem_.ends ? text + ", reading only the matrices that have rows" : text;
  }

  [[nodiscard]] std::vector<Counter> corner() const {
    const Counter across{"first_column", problem_.columns, tile_.columns};
    if (!problem_.ends)
      return {{"batch", problem_.batches}, {"first_row", problem_.rows, tile_.rows}, across};
    // Each run may end in a tile that is not full.
    return {{"down", min(problem_.rows, ceil_div(problem_.rows, tile_.rows) + problem_.batches)},
            across};
  }

  /// Declares the tile's batch, its first row and column, and where its rows and its depth end.
  void emit_corner(std::string_view tile) {
    out_.decode(corner(), tile);
    const std::string rows = to_string(problem_.rows), depth = to_string(problem_.depth);
    if (!problem_.ends) return out_.line("const i64 end_row = {}, end_depth = {};", rows, depth);
    out_.add_tensor("ends", *problem_.ends, "const i32");
    out_.line("const TileOfRun run = tile_of_run<{}>(ends, {}, {}, down);", tile_.rows,
              to_string(problem_.batches), rows);
    out_.line("const i64 batch = run.matrix, first_row = run.first_row, end_row = run.end_row;");
    out_.line("const i64 end_depth = run.has_matrix ? {} : 0;", depth);
  }

  void emit_packed() {
    const std::vector<TensorRef>& in = call_.arguments;
    const bool has_offsets = problem_.quantized->has_offsets(in.size());
    const std::string_view scale = storage_type(in[2].type.dtype);
    out_.add_tensor("words", in[1], "const i32");
    out_.add_tensor("scales", in[2], fmt::format("const {}", scale));
    if (has_offsets) out_.add_tensor("offsets", in[3], fmt::format("const {}", scale));
    out_.line("const Packed<{}, {}, {}, {}, {}> packed{{words, scales, {}, batch}};",
              problem_.quantized->bits, scale, to_string(problem_.columns),
              to_string(problem_.depth), to_string(floor_div(problem_.depth, in[2].type.shape[2])),
              has_offsets ? "offsets" : "nullptr");
  }

  [[nodiscard]] std::string_view type_name() const {
    return is_tf32_ ? "tf32" : dtype_name(dtype_);
  }

  [[nodiscard]] std::int64_t splits_at(const Expr& tiles,
                                       std::span<const std::int64_t> symbols) const {
    const std::int64_t depth = problem_.depth.evaluate(symbols);
    return divided_up(
        depth, depth_of_split(tile_, tiles.evaluate(symbols), depth, architecture_.compute_units));
  }

  /// A tile has `parts` blocks. In the first pass, each sums `share` of the depth. In the second,
  /// where that is 0, each adds up a piece of those sums.
  void emit_split(int adders, int lanes) {
    out_.add_parameter("f32*", "scratch", {KernelArgument::Kind::Scratch});
    out_.add_pass_numbers({"parts", "splits", "share"});
    out_.line("f32* partials = scratch + tile * splits * Tile::kElements;");
    out_.block(
        "const auto leave = [&](int down, int across, const f32* values)",
        [&] {
          out_.line("if (splits == 1) return finish(down, across, values);");
          out_.line(
              "write_aligned(partials + part * Tile::kElements + down * {} + across, "
              "read_aligned<{}>(values));",
              tile_.columns, lanes);
        },
        ";");
    out_.line("if (share == 0) Tile::add_partials<{}>(partials, splits, part, finish);", adders);
    out_.line(
        "else Tile::run(part * share, min((part + 1) * share, end_depth), read0, read1, leave);");
  }

  /// Writes the function that reads a vector of an operand's bits, and returns whether its vectors
  /// lie across the depth.
  bool emit_reader(int k, const GemmProblem::Place& place, std::string_view first_line,
                   const std::string& end_line, const Expr& lines) {
    TensorRef tensor = call_.arguments[k];
    const DType bits = is_half(dtype_) ? DType::U16 : dtype_;
    const DType in_memory = tensor.type.dtype == DType::I8 ? DType::I8 : bits;
    out_.add_tensor(fmt::format("operand{}", k), tensor,
                    fmt::format("const {}", storage_type(in_memory)));
    tensor.offset = 0;
    const auto variable = [](int id, const Expr& extent) {
      return Expr::variable(AtomKind::Loop, id, extent);
    };
    const Expr batch = variable(0, problem_.batches);
    const Expr line = variable(1, lines);
    const Expr depth = variable(2, problem_.depth);
    const Expr offset = offset_of(tensor, place(batch, line, depth).indices);
    // A run's first row need not start a vector.
    const bool across = (k == 1 || !problem_.ends) && estimates_.step(offset, depth) != 1 &&
                        estimates_.step(offset, line) == 1;

    // As a vector and a lane, an index shows the simplifier that the lanes stay within one tap.
    const Expr& extent = across ? lines : problem_.depth;
    const Expr lane = variable(4, lanes_);
    const Expr along = variable(3, ceil_div(extent, lanes_)) * lanes_ + lane;
    const IndexMap map = across ? place(batch, along, depth) : place(batch, line, along);
    BodyBuilder builder;
    const InstrId inside = builder.guard(kAlways, map.conditions);
    const InstrId value = builder.add({.kind = Instr::Kind::Load,
                                       .dtype = in_memory,
                                       .buffer = 0,
                                       .expr = offset_of(tensor, map.indices),
                                       .predicate = inside});
    const Stage stage{{}, builder.body()};
    const ExpressionPrinter printer(stage, lane, lanes_);

    out_.block(
        fmt::format("const auto read{} = [&](int line, i64 depth)", k),
        [&] {
          const std::string_view own = across ? "j1" : "j2";
          out_.line("const auto* b0 = operand{};", k);
          out_.line("const i64 j0 = batch, j1 = {} + line, j2 = depth, j3 = u64({}) / {}, j4 = 0;",
                    first_line, own, lanes_);
          out_.line("Vec<{}, {}> bits = {{}};", storage_type(bits), lanes_);
          out_.with_lanes(
              lanes_, mod(extent, lanes_) != 0,
              fmt::format("{} < {} ? {} - {} : 0", across ? "j2" : "j1",
                          across ? to_string(problem_.depth) : end_line, to_string(extent), own),
              [&] {
                for (InstrId id = 0; id <= value; ++id) out_.line("{}", printer.statement(id));
                out_.line("bits = {};", in_memory == bits
                                            ? printer.wide(value)
                                            : fmt::format("expanded<{}>({})", dtype_name(dtype_),
                                                          printer.wide(value)));
              });
          out_.line("return bits;");
        },
        ";");
    return across;
  }

  /// Writes the function that takes a vector of results, and returns its lanes.
  int emit_finish() {
    std::optional<DetachedKernel> epilogue;
    int lanes = 4;
    if (call_.epilogue) {
      epilogue = detach(*call_.epilogue, program_);
      lanes = lanes_along(epilogue->kernel.stages, epilogue->kernel.outer.back());
      // For one row, each thread finishes the four columns that it has summed.
      if (tile_.rows == 1) lanes = std::min(lanes, 4);
      out_.add_accesses(*epilogue);
    } else {
      out_.add_tensor("out", call_.results[0]);
    }
    out_.block(
        "const auto finish = [&](int down, int across, const f32* values)",
        [&] {
          const std::string rows = to_string(problem_.rows);
          const std::string columns = to_string(problem_.columns);
          out_.line("const i64 m = first_row + down, n = first_column + across;");
          out_.line("const i64 row = m + batch * ({}), column = n + batch * ({});",
                    problem_.is_conv || problem_.ends ? "0" : rows,
                    problem_.is_conv ? columns : "0");
          out_.with_lanes(
              lanes, mod(problem_.columns, lanes) != 0,
              fmt::format("m < end_row ? {} - n : 0", columns), [&] {
                if (epilogue) return emit_epilogue(*epilogue, lanes);
                out_.line("store(out + row * ({}) + column, load<{}>(values, active), active);",
                          to_string(columns_of(call_)), lanes);
              });
        },
        ";");
    return lanes;
  }

  void emit_epilogue(DetachedKernel& epilogue, int lanes) {
    const std::vector<Loop>& loops = epilogue.kernel.outer;
    const Expr& column = loops.back().variable;
    const Expr first = Expr::variable(AtomKind::Loop, epilogue.loop_count, loops.back().extent());
    const auto values = std::ranges::find(epilogue.buffer_ids, call_.results[0].buffer) -
                        epilogue.buffer_ids.begin();
    if (loops.size() > 1) out_.line("const i64 {} = row;", to_string(loops[0].variable));
    out_.line("const i64 {} = column, {} = column;", to_string(column), to_string(first));
    out_.line("const f32* b{} = values;", values);
    Stage& stage = epilogue.kernel.stages[0];
    for (Instr& instr : stage.body) {
      if (instr.accesses() && instr.buffer == values) instr.expr = column - first;
    }
    const ExpressionPrinter printer(stage, column, lanes);
    for (InstrId id = 0; id < std::ssize(stage.body); ++id) out_.line("{}", printer.statement(id));
  }

  const Call& call_;
  const Program& program_;
  const Architecture& architecture_;
  Estimates estimates_;
  const GemmProblem& problem_;
  DType dtype_;
  bool is_tf32_;
  int lanes_;
  GemmTile tile_;
  int threads_;
  KernelWriter out_;
};

}  // namespace

Candidates emit_gemm(const Call& call, const EmitContext& context) {
  const GemmProblem problem = gemm_problem(call);
  const Estimates estimates(context.program.hints);
  GemmSize size{estimates.size(problem.batches), estimates.size(problem.rows),
                estimates.size(problem.columns), estimates.size(problem.depth)};
  if (problem.ends) {
    size.batches = std::clamp(size.rows, 1.0, size.batches);
    size.rows /= size.batches;
  }
  const bool takes_rows = problem.quantized != nullptr &&
                          is_row_by_row(*problem.quantized, problem.rows) &&
                          call.arguments[0].type.dtype == DType::F32;
  ensure(takes_rows || problem.quantized == nullptr || !problem.quantized->rounds_left,
         "only the kernel for a few rows applies factors");
  return candidates_for(
      takes_rows ? rank_row_tiles(size, context.architecture)
                 : rank_tiles(size, call.arguments[0].type.dtype, context.architecture),
      context,
      [&](const GemmTile& tile) { return GemmEmitter(call, context, problem, tile).emit(); });
}

}  // namespace braze::codegen_gpu
