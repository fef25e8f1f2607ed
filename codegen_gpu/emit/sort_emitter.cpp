#include <array>
#include <bit>

#include "codegen/expression_printer.h"
#include "codegen_gpu/emit/emitters.h"
#include "codegen_gpu/emit/kernel_writer.h"
#include "lowering/ir/estimates.h"

namespace braze::codegen_gpu {
namespace {

constexpr int kLeastThreads = 256;
constexpr int kItemsPerThread = 8;
constexpr int kTileBytes = 32768;
/// A symbolic length may turn out far above its hint.
constexpr double kLeastSymbolicTile = 256;
/// Positions have 32 bits.
constexpr std::int64_t kLongestRow = 0xffff'fffe;
/// In place of a position in scratch memory: the keys as the source, or the result as the target.
constexpr std::int64_t kTensor = -1;

struct Tiling {
  std::int64_t tile, tiles_in_block, item_bytes;
};

/// Each pass has the numbers that emit_tiled() names.
Grid plan_passes(std::int64_t rows, std::int64_t count, std::int64_t wanted, Tiling tiling) {
  if (count > kLongestRow)
    fail(ErrorKind::Unsupported, "a GPU sorts rows of up to {} elements, not {}", kLongestRow,
         count);
  Grid grid;
  if (rows <= 0 || wanted <= 0) return grid;
  const std::int64_t tile = tiling.tile;
  // Selecting has to shrink the rows fast, or merging takes fewer passes.
  const bool selects = wanted <= tile / 4;
  std::int64_t half = 0;
  for (std::int64_t from = kTensor, run = 0;; run = selects ? 0 : std::max(2 * run, tile)) {
    const std::int64_t tiles = divided_up(count, tile);
    const bool is_last = count <= std::max(2 * run, tile);
    const std::int64_t kept = selects || is_last ? std::min(wanted, tile) : tile;
    const std::int64_t left = (tiles - 1) * kept + std::min(count - (tiles - 1) * tile, kept);
    if (from == kTensor && !is_last) half = rows * left;
    const std::int64_t to = is_last ? kTensor : from == 0 ? half : 0;
    grid.passes.push_back(
        {divided_up(rows * tiles, tiling.tiles_in_block), {count, run, kept, from, to, left}});
    if (is_last) break;
    from = to;
    count = left;
  }
  grid.scratch_bytes =
      std::min<std::int64_t>(std::ssize(grid.passes) - 1, 2) * half * tiling.item_bytes;
  return grid;
}

GpuKernel emit_tiled(const Call& call, int tile, int item_bytes) {
  const auto& [axis, descending, only_last] = std::get<node::ArgSort>(call.callee);
  const TensorRef& keys = call.arguments[0];
  const TensorRef& result = call.results[0];
  const int team = tile / kItemsPerThread;
  const int threads = std::max(team, kLeastThreads);

  std::vector<Counter> counters;
  std::string keys_start = "keys";
  std::string result_start = "result";
  for (int k = 0; k < std::ssize(keys.type.shape); ++k) {
    if (k == axis) continue;
    counters.push_back({fmt::format("j{}", k), keys.type.shape[k]});
    keys_start += fmt::format(" + j{} * ({})", k, to_string(keys.strides[k]));
    result_start += fmt::format(" + j{} * ({})", k, to_string(result.strides[k]));
  }
  const Expr rows = combinations(counters);

  KernelWriter out(threads);
  out.add_tensor("keys", keys);
  out.add_tensor("result", result);
  out.add_parameter("char*", "scratch", {KernelArgument::Kind::Scratch});
  // A row has `count` items in sorted runs of `run`, or with 0, in none. Each tile keeps its first
  // `kept`, which leaves `left`. `from` and `to` are where the rows start.
  out.add_pass_numbers({"count", "run", "kept", "from", "to", "left"});
  out.line("using Sort = Sorter<u{}, {}, {}>;", 4 * item_bytes, team, kItemsPerThread);
  out.line("using Item = Sort::Item;");
  out.line("const i64 tiles = div(count + {}, {});", tile - 1, tile);
  out.for_each_block(std::nullopt, [&] {
    out.line("const i64 unit = block * {} + Sort::Row::slot();", threads / team);
    out.line("const i64 row = div(unit, tiles), tile = unit - row * tiles, first = tile * {};",
             tile);
    out.line("const i64 items = row < {} ? count : 0;", to_string(rows));
    out.decode(counters, "row");
    out.line("const Item* source = (Item*)scratch + from + row * count;");
    out.block(
        "const auto read = [&](i64 place) -> Item",
        [&] {
          out.line("if (from >= 0) return source[first + place];");
          out.line("const auto key = load<1>({} + (first + place) * ({}), All{{}});", keys_start,
                   to_string(keys.strides[axis]));
          out.line("return Item::of<{}>(key[0], first + place);", descending);
        },
        ";");
    out.block(
        "const auto write = [&](i64 place, Item item)",
        [&] {
          out.line("if (to >= 0) ((Item*)scratch)[to + row * left + tile * kept + place] = item;");
          out.line("else if (first + place < {}) ({})[(first + place) * ({})] = item.position;",
                   to_string(result.type.shape[axis]), result_start,
                   to_string(result.strides[axis]));
        },
        ";");
    out.line("if (run > 0) Sort::merge_tile(source, items, run, first, write);");
    out.line("else Sort::sort_tile(min(max(items - first, 0), {}), kept, read, write);", tile);
  });

  GpuKernel kernel = std::move(out).finish();
  kernel.kind = "sort";
  kernel.schedule = fmt::format("stable, by merging, in tiles of {} in LDS", tile);
  kernel.grid = [=, count = keys.type.shape[axis],
                 wanted = result.type.shape[axis]](std::span<const std::int64_t> symbols) {
    Grid grid = plan_passes(rows.evaluate(symbols), count.evaluate(symbols),
                            wanted.evaluate(symbols), {tile, threads / team, item_bytes});
    grid.lds_bytes = std::int64_t{threads} * (kItemsPerThread + 1) * item_bytes;
    return grid;
  };
  return kernel;
}

}  // namespace

Candidates emit_sort(const Call& call, const EmitContext& context) {
  const TensorType& keys = call.arguments[0].type;
  const Expr& count = keys.shape[std::get<node::ArgSort>(call.callee).axis];
  const int item_bytes = byte_size(keys.dtype) == 8 ? 16 : 8;
  const double length = std::max(Estimates(context.program.hints).size(count),
                                 count.is_constant() ? 1.0 * kItemsPerThread : kLeastSymbolicTile);
  return candidates_for(std::array{1, 2, 4}, context, [&](int fraction) {
    const int most = kTileBytes / item_bytes / fraction;
    const auto tile = std::bit_ceil(static_cast<unsigned>(std::min<double>(length, most)));
    return emit_tiled(call, static_cast<int>(tile), item_bytes);
  });
}

}  // namespace braze::codegen_gpu
