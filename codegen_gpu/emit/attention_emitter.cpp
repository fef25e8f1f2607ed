#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "codegen/attention_choice.h"
#include "codegen/expression_printer.h"
#include "codegen_gpu/emit/emitters.h"
#include "codegen_gpu/emit/kernel_writer.h"
#include "graph/ir/block_mask.h"
#include "graph/ir/standard_attention.h"
#include "lowering/from_graph/lower.h"
#include "lowering/ir/estimates.h"
#include "support/dropout.h"

namespace braze::codegen_gpu {
namespace {

constexpr int kDecodeThreads = 256;
constexpr int kMostDecodeQueries = 2;
constexpr int kMostReaders = 32;
/// Flash decoding aims for this many blocks on each compute unit, with at least this many keys.
constexpr std::int64_t kDecodeBlocks = 8;
constexpr std::int64_t kLeastDecodeKeys = 128;
constexpr int kMostValues = 128;
/// The bytes of a row in the tiles of queries and of weights.
constexpr int kDepthBytes = 256;
constexpr int kKeyBytes = 128;
/// A gradient holds two tiles of scores in its registers.
constexpr int kGradientKeys = 32;
constexpr int kGradientDepth = 64;
/// With more registers than this for tiles, too few are left for addresses.
constexpr int kTileRegisters = 128;

StandardAttention settings_of(const Call& call) {
  if (const auto standard = as_standard_attention(call.callee)) return *standard;
  const auto& settings = std::get<node::Attention>(call.callee);
  return {.scale = settings.scale, .plain_softmax = settings.plain_softmax};
}

int in_fragments(double size, int most) {
  return static_cast<int>(std::min<double>(std::ceil(size / 16) * 16, most));
}

/// The template arguments of the prelude's tiled kernels.
struct Tiles {
  int waves, keys, depth, values;

  /// The forward kernel has a buffer each for keys and values. The gradient's share one.
  [[nodiscard]] std::int64_t lds_bytes(int bytes, bool is_gradient) const {
    const int padding = 16 / bytes;
    const int of_keys = keys * (depth + padding);
    const int of_values = values * (keys + padding);
    return std::int64_t{bytes} *
           (16 * waves * (depth + keys + 2 * padding) +
            (is_gradient ? std::max(of_keys, of_values) : of_keys + of_values));
  }

  /// Of one thread of the forward kernel: its fragments, and its share of the next tiles.
  [[nodiscard]] int registers(int bytes, int wave) const {
    return (16 * (keys + values) + keys * (depth + values) * bytes / 4 / waves) / wave;
  }
};

std::string start_of(std::string_view name, const TensorRef& tensor, std::string_view head) {
  return fmt::format("{} + batch * ({}) + {} * ({})", name, to_string(tensor.strides[0]), head,
                     to_string(tensor.strides[1]));
}

std::string matrix_of(std::string_view name, const TensorRef& tensor, std::string_view head) {
  const Shape& shape = tensor.type.shape;
  return fmt::format("{{{}, {}, {}, {}}}", start_of(name, tensor, head), to_string(shape[2]),
                     to_string(shape[3]), to_string(tensor.strides[2]));
}

std::string number(double value) {
  return constant_text(convert(value, DType::F32), DType::F32, 1) + "[0]";
}

void emit_score_mod(const Call& call, const Program& program, KernelWriter& out) {
  DetachedKernel detached = detach(score_mod_kernel(call), program);
  out.add_accesses(detached);
  const auto scores =
      std::ranges::find(detached.buffer_ids, call.results[0].buffer) - detached.buffer_ids.begin();
  constexpr std::array kPositions = {"batch", "head", "key", "query"};
  for (std::size_t k = 0; k < kPositions.size(); ++k)
    out.line("const i64 {} = {};", to_string(detached.kernel.outer[k].variable), kPositions[k]);
  out.line("f32 changed = score, *b{} = &changed;", scores);
  out.line("const All active;");
  Stage& stage = detached.kernel.stages[0];
  for (Instr& instr : stage.body) {
    if (instr.accesses() && instr.buffer == scores) instr.expr = 0;
  }
  const ExpressionPrinter printer(stage, {}, 1);
  for (InstrId id = 0; id < std::ssize(stage.body); ++id) out.line("{}", printer.statement(id));
  out.line("return changed;");
}

bool skips_blocks(const Call& call) {
  return has_generated_score_mod(call.callee) && attention_settings(call.callee)->mask;
}

void emit_adjustment(const Call& call, const Program& program, const StandardAttention& settings,
                     KernelWriter& out) {
  out.block(
      "const auto adjust = [&](i64 query, i64 key, f32 dot)",
      [&] {
        out.line("const f32 score = dot * {};", number(settings.scale));
        if (has_generated_score_mod(call.callee)) return emit_score_mod(call, program, out);
        const auto position = settings.mask_among(call.arguments.size());
        if (!position) return out.line("return score;");
        const TensorRef& mask = call.arguments[*position];
        out.add_tensor("mask", mask);
        out.line("const auto entry = ({})[query * ({}) + key * ({})];",
                 start_of("mask", mask, "head"), to_string(mask.strides[2]),
                 to_string(mask.strides[3]));
        if (settings.fill) return out.line("return entry ? score : {};", number(*settings.fill));
        // A bool mask adds too, as in eager, so that it hides no NaN.
        out.line("return score + {};",
                 mask.type.dtype == DType::Bool ? "(entry ? 0 : -infinity())" : "entry");
      },
      ";");
}

void emit_dropout(const Call& call, const StandardAttention& settings, KernelWriter& out) {
  out.block(
      "const auto drop = [&](i64 query, i64 key) -> f32",
      [&] {
        if (settings.dropout == 0) return out.line("return 1;");
        const TensorRef& seeds = call.arguments.back();
        out.add_tensor("seeds", seeds);
        out.line("u32 bits = (u32)({})[query * ({})] + (u32)key * {}u;",
                 start_of("seeds", seeds, "head"), to_string(seeds.strides[2]), dropout::kStep);
        for (const auto [shift, factor] : dropout::kRounds)
          out.line("bits = (bits ^ (bits >> {})) * {}u;", shift, factor);
        out.line("return bits >= {}u ? {} : 0;", dropout::threshold(settings.dropout),
                 number(1 / (1 - settings.dropout)));
      },
      ";");
}

/// Declares `tensors`, and for a gradient also `gradients`.
void emit_tensors(const Call& call, const Program& program, KernelWriter& out) {
  const StandardAttention settings = settings_of(call);
  const auto matrix = [&](const std::string& name, const TensorRef& tensor,
                          std::string_view head = "head") {
    out.add_tensor(name, tensor);
    out.line("{},", matrix_of(name, tensor, head));
  };
  const std::vector<TensorRef>& in = call.arguments;
  const std::string_view type = dtype_name(in[0].type.dtype);
  out.line("const i64 group = div(head, {});",
           to_string(floor_div(in[0].type.shape[1], in[1].type.shape[1])));
  emit_adjustment(call, program, settings, out);
  emit_dropout(call, settings, out);
  out.block(
      fmt::format("const Head<{}, {}, {}, decltype(adjust), decltype(drop)> tensors =", type,
                  settings.causal, settings.plain_softmax),
      [&] {
        matrix("q", in[0]);
        matrix("k", in[1], "group");
        matrix("v", in[2], "group");
        matrix("out", call.results[0]);
        if (call.results.size() == 1) return out.line("{{}}, adjust, drop");
        matrix("statistics", settings.gradient ? in[4] : call.results[1]);
        out.line("adjust, drop");
      },
      ";");
  if (!settings.gradient) return;
  out.block(
      fmt::format("const Gradients<{}> gradients =", type),
      [&] {
        matrix("of_result", in[3]);
        matrix("of_k", call.results[1]);
        matrix("of_v", call.results[2]);
        out.line("{}", number(settings.scale));
      },
      ";");
}

GpuKernel finish(KernelWriter out, std::string_view reason, DType dtype,
                 std::string_view multiplier) {
  GpuKernel kernel = std::move(out).finish();
  kernel.kind = "attention";
  kernel.schedule = fmt::format("{}, in {} on {}", reason, dtype_name(dtype), multiplier);
  return kernel;
}

GpuKernel emit_tiled(const Call& call, const EmitContext& context, AttentionMethod method,
                     Tiles tiles) {
  const Architecture& architecture = context.architecture;
  const StandardAttention settings = settings_of(call);
  const Shape& q = call.arguments[0].type.shape;
  const Shape& v = call.arguments[2].type.shape;
  const DType dtype = call.arguments[0].type.dtype;
  std::vector<Counter> parts = {
      {"batch", q[0]},
      {"head", q[1]},
      {"first_row", settings.gradient ? max(q[2], v[2]) : q[2], std::int64_t{16} * tiles.waves},
      {"first_column", settings.gradient ? max(q[3], v[3]) : v[3], tiles.values}};
  if (settings.gradient) parts.insert(parts.begin() + 2, {"part", 3});
  const Expr blocks = combinations(parts);
  KernelWriter out(tiles.waves * architecture.wave);
  out.for_each_block(blocks, [&] {
    out.decode(parts, "block");
    emit_tensors(call, context.program, out);
    if (skips_blocks(call)) {
      const TensorRef& mask = call.arguments.back();
      out.add_tensor("blocks_seen", mask, "const u8");
      out.line("const BlockMask<{}> visible{{{}, {}, {}}};", kMaskBlock,
               start_of("blocks_seen", mask, "head"), to_string(mask.strides[2]),
               to_string(mask.strides[3]));
    } else if (!settings.gradient) {
      out.line("const NoBlockMask visible;");
    }
    out.line("{}<{}, {}, {}, {}>(tensors, {}, first_row, first_column);",
             settings.gradient ? "differentiate" : "attend_in_tiles", tiles.waves, tiles.keys,
             tiles.depth, tiles.values, settings.gradient ? "gradients, part" : "visible");
  });

  GpuKernel kernel =
      finish(std::move(out), settings.gradient ? kAttentionGradientReason : describe(method), dtype,
             architecture.multiplier(dtype));
  kernel.schedule += fmt::format(", {} x {} at a time", 16 * tiles.waves, tiles.keys);
  if (has_generated_score_mod(call.callee)) kernel.schedule += ", with a generated score_mod";
  if (skips_blocks(call)) kernel.schedule += ", which skips hidden blocks";

  kernel.grid = [blocks, lds_bytes = tiles.lds_bytes(byte_size(dtype), settings.gradient)](
                    std::span<const std::int64_t> symbols) {
    return Grid{{{blocks.evaluate(symbols)}}, lds_bytes};
  };
  return kernel;
}

GpuKernel emit_decode(const Call& call, const EmitContext& context, double width, int threads) {
  const Shape& q = call.arguments[0].type.shape;
  const Shape& v = call.arguments[2].type.shape;
  const DType dtype = call.arguments[0].type.dtype;
  const int lanes = 16 / byte_size(dtype);
  const auto readers = static_cast<int>(std::bit_ceil(
      static_cast<unsigned>(std::min<double>(std::ceil(width / lanes), kMostReaders))));
  const int columns = readers * lanes;
  const std::vector<Counter> place = {
      {"batch", q[0]}, {"head", q[1]}, {"query", q[2]}, {"first_column", v[3], columns}};

  KernelWriter out(threads);
  out.add_parameter("f32*", "scratch", {KernelArgument::Kind::Scratch});
  // A query has `parts` blocks, each with `share` of the keys. Where that is 0, one merges theirs.
  out.add_pass_numbers({"parts", "splits", "share"});
  out.for_each_block(std::nullopt, [&] {
    out.line("const i64 unit = div(block, parts), part = block - unit * parts;");
    out.decode(place, "unit");
    emit_tensors(call, context.program, out);
    out.line("Decoder<{}, {}, decltype(tensors)> decoder{{tensors, query, first_column}};", threads,
             readers);
    out.line("f32* partials = scratch + unit * splits * decoder.kPartial;");
    out.line("if (share == 0) decoder.take_partials(partials, splits);");
    out.line("else decoder.take_keys(part * share, (part + 1) * share);");
    out.line("decoder.finish(parts > 1 ? partials + part * decoder.kPartial : nullptr);");
  });

  GpuKernel kernel = finish(std::move(out), describe(AttentionMethod::Decode), dtype, "FMA");
  kernel.grid = [=, units = combinations(place), keys = v[2],
                 enough = kDecodeBlocks * context.architecture.compute_units](
                    std::span<const std::int64_t> symbols) -> Grid {
    const std::int64_t count = units.evaluate(symbols);
    const std::int64_t length = std::max<std::int64_t>(keys.evaluate(symbols), 1);
    const std::int64_t lds_bytes = std::int64_t{threads} * lanes * 4;
    const std::int64_t wanted =
        std::min(enough / std::max<std::int64_t>(count, 1), length / kLeastDecodeKeys);
    if (wanted <= 2) return {{{count, {1, 1, length}}}, lds_bytes};
    const std::int64_t share = divided_up(length, wanted);
    const std::int64_t splits = divided_up(length, share);
    return {{{count * splits, {splits, splits, share}}, {count, {1, splits, 0}}},
            lds_bytes,
            count * splits * (columns + 4) * 4};
  };
  const Grid hinted = kernel.grid(context.program.hints);
  kernel.schedule += fmt::format(", with {} threads", threads);
  if (hinted.passes.size() > 1)
    kernel.schedule +=
        fmt::format(" for each of {} parts of the keys", hinted.passes[0].numbers[0]);
  return kernel;
}

}  // namespace

Candidates emit_attention(const Call& call, const EmitContext& context) {
  const StandardAttention settings = settings_of(call);
  const Shape& q = call.arguments[0].type.shape;
  const Shape& v = call.arguments[2].type.shape;
  const int bytes = byte_size(call.arguments[0].type.dtype);

  // One kernel serves all values of a symbolic length, so it has to suit a long one.
  const auto length = [](const Shape& shape) {
    return shape[2].as_constant().value_or(std::numeric_limits<std::int32_t>::max());
  };
  const AttentionMethod method =
      choose_attention(call.results.size() > 1 || settings.dropout > 0, length(q), length(v),
                       {kMostDecodeQueries, kKeyBytes / bytes});
  const Estimates estimates(context.program.hints);
  const double widest = std::max(estimates.size(q[3]), estimates.size(v[3]));
  if (method == AttentionMethod::Decode && !settings.gradient) {
    return candidates_for(std::array{kDecodeThreads, kDecodeThreads / 2}, context,
                          [&](int threads) { return emit_decode(call, context, widest, threads); });
  }

  const int keys = settings.gradient ? kGradientKeys
                   : method == AttentionMethod::Short
                       ? in_fragments(estimates.size(v[2]), kKeyBytes / bytes)
                       : kKeyBytes / bytes;
  const int depth = settings.gradient ? in_fragments(widest, kGradientDepth)
                                      : in_fragments(estimates.size(q[3]), kDepthBytes / bytes);
  const int values = in_fragments(settings.gradient ? widest : estimates.size(v[3]), kMostValues);
  const int fewer_keys = in_fragments(keys / 2.0, keys);
  std::vector<Tiles> shapes = {{4, keys, depth, values},
                               {8, keys, depth, values},
                               {4, fewer_keys, depth, values},
                               {2, keys, depth, values}};
  std::erase_if(shapes, [&](const Tiles& tiles) {
    return tiles.lds_bytes(bytes, settings.gradient) > context.architecture.block_lds_bytes;
  });
  std::ranges::stable_partition(shapes, [&](const Tiles& tiles) {
    return tiles.registers(bytes, context.architecture.wave) <= kTileRegisters;
  });
  return candidates_for(shapes, context, [&](const Tiles& tiles) {
    return emit_tiled(call, context, method, tiles);
  });
}

}  // namespace braze::codegen_gpu
