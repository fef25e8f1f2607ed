#include <algorithm>
#include <array>
#include <cmath>

#include "codegen_gpu/emitters.h"
#include "codegen_gpu/kernel_writer.h"
#include "codegen_gpu/schedule.h"
#include "graph/conv_terms.h"
#include "lowering/body_builder.h"
#include "lowering/epilogue_fusion.h"
#include "lowering/expression_printer.h"
#include "lowering/layout.h"

namespace braze {
namespace {

/// Where an operand has the element of a batch, a row or column of the result, and a depth.
using Place = std::function<IndexMap(const Expr& batch, const Expr& line, const Expr& depth)>;

/// A batch of matrix products. A convolution's batches are its groups, and its rows are pixels.
struct Problem {
  Expr batches, rows, columns, depth;
  Place left, right;
  bool is_conv = false;
};

Problem matmul_problem(const Call& call) {
  const Shape& left = call.arguments[0].type.shape;
  const Shape batch(left.begin(), left.end() - 2);
  const auto at = [batch](const Expr& flat, const Expr& row, const Expr& column) {
    IndexMap map{unflatten(flat, batch)};
    map.indices.insert(map.indices.end(), {row, column});
    return map;
  };
  return {product(batch),
          left[batch.size()],
          columns_of(call),
          left.back(),
          at,
          [at](const Expr& flat, const Expr& column, const Expr& depth) {
            return at(flat, depth, column);
          }};
}

Problem conv_problem(const Call& call, const node::Conv& settings) {
  const ConvTerms conv(settings, call.arguments[0].type.shape, call.arguments[1].type.shape);
  Shape places = call.results[0].type.shape;
  places.erase(places.begin() + 1);
  return {settings.groups,
          product(places),
          conv.filters(),
          product(conv.terms()),
          [=](const Expr& group, const Expr& row, const Expr& depth) {
            return conv.in_image(group, unflatten(row, places), unflatten(depth, conv.terms()));
          },
          [=](const Expr& group, const Expr& filter, const Expr& depth) {
            return conv.in_weight(group, filter, unflatten(depth, conv.terms()));
          },
          true};
}

struct Tile {
  int rows, columns, waves_down, waves_across;
};

Tile choose_tile(const Problem& problem, int wave, const Estimates& estimates) {
  // Blocks that a GPU runs at once, and what fetching a row or column costs in multiply-adds.
  constexpr double kUnits = 96;
  constexpr double kLineCost = 32;
  // Narrow waves would need twice the registers for the largest tile, so there are twice as many.
  const std::array<Tile, 5> tiles = {{{128, 128, wave == 64 ? 2 : 4, 2},
                                      {64, 64, 2, 2},
                                      {128, 32, 4, 1},
                                      {16, 64, 1, 4},
                                      {32, 32, 2, 2}}};
  return std::ranges::min(tiles, {}, [&](const Tile& tile) {
    const double blocks = estimates.size(problem.batches) *
                          std::ceil(estimates.size(problem.rows) / tile.rows) *
                          std::ceil(estimates.size(problem.columns) / tile.columns);
    return std::ceil(blocks / kUnits) *
           (tile.rows * tile.columns + kLineCost * (tile.rows + tile.columns));
  });
}

class ProductEmitter {
 public:
  ProductEmitter(const Call& call, const Program& program, const Architecture& architecture,
                 Problem problem)
      : call_(call),
        program_(program),
        architecture_(architecture),
        estimates_(program.hints),
        problem_(std::move(problem)),
        dtype_(call.arguments[0].type.dtype),
        lanes_(16 / byte_size(dtype_)),
        tile_(choose_tile(problem_, architecture.wave, estimates_)),
        out_(tile_.waves_down * tile_.waves_across * architecture.wave) {}

  GpuKernel emit() && {
    const std::array<Counter, 3> tiles = {{{"batch", problem_.batches},
                                           {"first_row", problem_.rows, tile_.rows},
                                           {"first_column", problem_.columns, tile_.columns}}};
    const Expr blocks = combinations(tiles);
    const int depth = tile_.rows == 128 && dtype_ == DType::F32 ? 16 : 32;
    out_.for_each_block(blocks, false, [&] {
      out_.decode(tiles, "block");
      const bool left_across = emit_reader(0, problem_.left, "first_row", problem_.rows);
      const bool right_across = emit_reader(1, problem_.right, "first_column", problem_.columns);
      const int result_lanes = emit_finish();
      out_.line("Product<{}, {}, {}, {}, {}, {}, {}, {}, {}>::run({}, read0, read1, finish);",
                dtype_name(dtype_), tile_.rows, tile_.columns, depth, tile_.waves_down,
                tile_.waves_across, left_across, right_across, result_lanes,
                to_string(problem_.depth));
    });

    const std::int64_t lds_bytes =
        std::max((tile_.rows + tile_.columns) * (depth + lanes_) * byte_size(dtype_),
                 tile_.rows / tile_.waves_down * (tile_.columns + 4) * 4);
    GpuKernel kernel = std::move(out_).finish();
    kernel.kind = problem_.is_conv ? "conv" : "matmul";
    kernel.schedule = fmt::format(
        "{}tiles of {} x {} x {} in {} on {}", problem_.is_conv ? "an implicit product, " : "",
        tile_.rows, tile_.columns, depth, dtype_name(dtype_), architecture_.multiplier(dtype_));
    kernel.grid = [=](std::span<const std::int64_t> symbols) {
      return GridSize{blocks.evaluate(symbols), lds_bytes};
    };
    return kernel;
  }

 private:
  /// Writes the function that reads a vector of an operand's bits, and returns whether its vectors
  /// lie across the depth.
  bool emit_reader(int k, const Place& place, std::string_view first_line, const Expr& lines) {
    TensorRef tensor = call_.arguments[k];
    const DType bits = is_half(dtype_) ? DType::U16 : dtype_;
    out_.add_tensor(fmt::format("operand{}", k), tensor, storage_type(bits));
    tensor.offset = 0;
    const auto variable = [](int id, const Expr& extent) {
      return Expr::variable(AtomKind::Loop, id, extent);
    };
    const Expr batch = variable(0, problem_.batches);
    const Expr line = variable(1, lines);
    const Expr depth = variable(2, problem_.depth);
    const Expr offset = offset_of(tensor, place(batch, line, depth).indices);
    const bool across = estimates_.step(offset, depth) != 1 && estimates_.step(offset, line) == 1;

    // As a vector and a lane, an index shows the simplifier that the lanes stay within one tap.
    const Expr& extent = across ? lines : problem_.depth;
    const Expr lane = variable(4, lanes_);
    const Expr along = variable(3, ceil_div(extent, lanes_)) * lanes_ + lane;
    const IndexMap map = across ? place(batch, along, depth) : place(batch, line, along);
    BodyBuilder builder;
    const InstrId inside = builder.guard(kAlways, map.conditions);
    const InstrId value = builder.add({.kind = Instr::Kind::Load,
                                       .dtype = bits,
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
                          to_string(across ? problem_.depth : lines), to_string(extent), own),
              [&] {
                for (InstrId id = 0; id <= value; ++id) out_.line("{}", printer.statement(id));
                out_.line("bits = {};", printer.wide(value));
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
      out_.line("const bool live = {};", out_.add_accesses(*epilogue, program_));
    } else {
      out_.add_tensor("out", call_.results[0]);
      out_.line("const bool live = true;");
    }
    out_.block(
        "const auto finish = [&](int down, int across, const f32* values)",
        [&] {
          const std::string rows = to_string(problem_.rows);
          const std::string columns = to_string(problem_.columns);
          out_.line("const i64 m = first_row + down, n = first_column + across;");
          out_.line("const i64 row = m + batch * ({}), column = n + batch * ({});",
                    problem_.is_conv ? "0" : rows, problem_.is_conv ? columns : "0");
          out_.with_lanes(
              lanes, mod(problem_.columns, lanes) != 0,
              fmt::format("live && m < {} ? {} - n : 0", rows, columns), [&] {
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
  Problem problem_;
  DType dtype_;
  int lanes_;
  Tile tile_;
  KernelWriter out_;
};

}  // namespace

GpuKernel emit_product(const Call& call, const Program& program, const Architecture& architecture) {
  const auto* conv = std::get_if<node::Conv>(&call.callee);
  return ProductEmitter(call, program, architecture,
                        conv != nullptr ? conv_problem(call, *conv) : matmul_problem(call))
      .emit();
}

}  // namespace braze
