#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "codegen/attention_choice.h"
#include "codegen_gpu/emitters.h"
#include "codegen_gpu/kernel_writer.h"
#include "lowering/estimates.h"
#include "lowering/expression_printer.h"
#include "support/dropout.h"

namespace braze {
namespace {

constexpr int kWaves = 4;
constexpr int kDecodeThreads = 256;
constexpr int kMostDecodeQueries = 2;
constexpr int kMostReaders = 32;
constexpr int kMostValues = 128;
/// A gradient holds two tiles of products in its registers.
constexpr int kMostGradientKeys = 32;
/// The bytes of a row in the tiles of queries and of weights.
constexpr int kDepthBytes = 256;
constexpr int kKeyBytes = 128;

/// How one of the prelude's attention functions is instantiated.
struct Variant {
  std::string function;
  int threads = 0;
  int queries = 1;  ///< These two are what a block does.
  int values = 0;
  std::int64_t lds_bytes = 0;
};

int in_fragments(double size, int most) {
  return static_cast<int>(std::min<double>(std::ceil(size / 16) * 16, most));
}

Variant tiled_variant(std::string_view function, double depth_size, double value_size, int keys,
                      int bytes, int wave) {
  const int depth = in_fragments(depth_size, kDepthBytes / bytes);
  const int values = in_fragments(value_size, kMostValues);
  const int padding = 16 / bytes;
  const int elements = 16 * kWaves * (depth + keys + 2 * padding) +
                       std::max(keys * (depth + padding), values * (keys + padding));
  return {fmt::format("{}<{}, {}, {}, {}>", function, kWaves, keys, depth, values), kWaves * wave,
          16 * kWaves, values, std::int64_t{elements} * bytes};
}

Variant decode_variant(double width, int bytes) {
  const int lanes = 16 / bytes;
  const auto readers = static_cast<int>(std::bit_ceil(
      static_cast<unsigned>(std::min<double>(std::ceil(width / lanes), kMostReaders))));
  return {fmt::format("attend_alone<{}, {}>", kDecodeThreads, readers), kDecodeThreads, 1,
          readers * lanes, std::int64_t{kDecodeThreads} * lanes * 4};
}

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

void emit_adjustment(const Call& call, const node::Attention& settings, KernelWriter& out) {
  out.block(
      "const auto adjust = [&](i64 query, i64 key, f32 product)",
      [&] {
        out.line("const f32 score = product * {};", number(settings.scale));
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

void emit_dropout(const Call& call, const node::Attention& settings, KernelWriter& out) {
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
void emit_tensors(const Call& call, const node::Attention& settings, KernelWriter& out) {
  const auto matrix = [&](const std::string& name, const TensorRef& tensor,
                          std::string_view head = "head") {
    out.add_tensor(name, tensor);
    out.line("{},", matrix_of(name, tensor, head));
  };
  const std::vector<TensorRef>& in = call.arguments;
  const std::string_view type = dtype_name(in[0].type.dtype);
  out.line("const i64 group = div(head, {});",
           to_string(floor_div(in[0].type.shape[1], in[1].type.shape[1])));
  emit_adjustment(call, settings, out);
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

}  // namespace

GpuKernel emit_attention(const Call& call, const Program& program,
                         const Architecture& architecture) {
  const auto& settings = std::get<node::Attention>(call.callee);
  const Shape& q = call.arguments[0].type.shape;
  const Shape& v = call.arguments[2].type.shape;
  const DType dtype = call.arguments[0].type.dtype;
  const int bytes = byte_size(dtype);

  // One kernel serves all values of a symbolic length, so it has to suit a long one.
  const auto length = [](const Shape& shape) {
    return shape[2].as_constant().value_or(std::numeric_limits<std::int32_t>::max());
  };
  const AttentionMethod method = choose_attention(
      settings, call.results.size(), length(q), length(v), {kMostDecodeQueries, kKeyBytes / bytes});
  const Estimates estimates(program.hints);
  const double depth = estimates.size(q[3]);
  const double values = estimates.size(v[3]);
  const double widest = std::max(depth, values);
  const int keys = method == AttentionMethod::Short
                       ? in_fragments(estimates.size(v[2]), kKeyBytes / bytes)
                       : kKeyBytes / bytes;
  const int wave = architecture.wave;
  const Variant variant = settings.gradient ? tiled_variant("differentiate", widest, widest,
                                                            kMostGradientKeys, bytes, wave)
                          : method == AttentionMethod::Decode
                              ? decode_variant(widest, bytes)
                              : tiled_variant("attend_in_tiles", depth, values, keys, bytes, wave);

  std::vector<Counter> parts = {
      {"batch", q[0]},
      {"head", q[1]},
      {"first_row", settings.gradient ? max(q[2], v[2]) : q[2], variant.queries},
      {"first_column", settings.gradient ? max(q[3], v[3]) : v[3], variant.values}};
  if (settings.gradient) parts.insert(parts.begin() + 2, {"part", 3});
  const Expr blocks = combinations(parts);
  KernelWriter out(variant.threads);
  out.for_each_block(blocks, false, [&] {
    out.decode(parts, "block");
    emit_tensors(call, settings, out);
    out.line("{}(tensors, {}first_row, first_column);", variant.function,
             settings.gradient ? "gradients, part, " : "");
  });

  GpuKernel kernel = std::move(out).finish();
  kernel.kind = "attention";
  kernel.schedule = fmt::format(
      "{}, in {} on {}", settings.gradient ? kAttentionGradientReason : describe(method),
      dtype_name(dtype),
      method == AttentionMethod::Decode ? "FMA" : architecture.multiplier(dtype));
  kernel.grid = [blocks, lds_bytes = variant.lds_bytes](std::span<const std::int64_t> symbols) {
    return GridSize{blocks.evaluate(symbols), lds_bytes};
  };
  return kernel;
}

}  // namespace braze
