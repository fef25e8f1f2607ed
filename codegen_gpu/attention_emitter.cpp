#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "codegen/attention_choice.h"
#include "codegen_gpu/emitters.h"
#include "codegen_gpu/kernel_writer.h"
#include "lowering/estimates.h"
#include "lowering/expression_printer.h"

namespace braze {
namespace {

constexpr int kWaves = 4;
constexpr int kDecodeThreads = 256;
constexpr int kMostDecodeQueries = 2;
constexpr int kMostReaders = 32;
constexpr int kMostValues = 128;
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

Variant tiled_variant(double depth_size, double value_size, int keys, int bytes, int wave) {
  const int depth = in_fragments(depth_size, kDepthBytes / bytes);
  const int values = in_fragments(value_size, kMostValues);
  const int padding = 16 / bytes;
  const int elements = 16 * kWaves * (depth + keys + 2 * padding) +
                       std::max(keys * (depth + padding), values * (keys + padding));
  return {fmt::format("attend_in_tiles<{}, {}, {}, {}>", kWaves, keys, depth, values),
          kWaves * wave, 16 * kWaves, values, std::int64_t{elements} * bytes};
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

void emit_adjustment(const Call& call, const node::Attention& settings, KernelWriter& out) {
  const auto number = [](double value) {
    return constant_text(convert(value, DType::F32), DType::F32, 1) + "[0]";
  };
  out.block(
      "const auto adjust = [&](i64 query, i64 key, f32 product)",
      [&] {
        out.line("const f32 score = product * {};", number(settings.scale));
        if (call.arguments.size() == 3) return out.line("return score;");
        const TensorRef& mask = call.arguments[3];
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

}  // namespace

GpuKernel emit_attention(const Call& call, const Program& program,
                         const Architecture& architecture) {
  const auto& settings = std::get<node::Attention>(call.callee);
  const TensorRef& q = call.arguments[0];
  const TensorRef& k = call.arguments[1];
  const TensorRef& v = call.arguments[2];
  const Shape& shape = call.results[0].type.shape;
  const int bytes = byte_size(q.type.dtype);

  // One kernel serves all values of a symbolic length, so it has to suit a long one.
  const auto length = [](const TensorRef& tensor) {
    return tensor.type.shape[2].as_constant().value_or(std::numeric_limits<std::int32_t>::max());
  };
  const AttentionMethod method =
      choose_attention(length(q), length(k), {kMostDecodeQueries, kKeyBytes / bytes});
  const Estimates estimates(program.hints);
  const double depth = estimates.size(q.type.shape[3]);
  const double values = estimates.size(shape[3]);
  const int keys = method == AttentionMethod::Short
                       ? in_fragments(estimates.size(k.type.shape[2]), kKeyBytes / bytes)
                       : kKeyBytes / bytes;
  const Variant variant = method == AttentionMethod::Decode
                              ? decode_variant(std::max(depth, values), bytes)
                              : tiled_variant(depth, values, keys, bytes, architecture.wave);

  KernelWriter out(variant.threads);
  out.add_tensor("q", q);
  out.add_tensor("k", k);
  out.add_tensor("v", v);
  out.add_tensor("out", call.results[0]);
  const std::array<Counter, 4> parts = {{{"batch", shape[0]},
                                         {"head", shape[1]},
                                         {"first_query", shape[2], variant.queries},
                                         {"first_value", shape[3], variant.values}}};
  const Expr blocks = combinations(parts);
  out.for_each_block(blocks, false, [&] {
    out.decode(parts, "block");
    out.line("const i64 group = div(head, {});", to_string(floor_div(shape[1], k.type.shape[1])));
    emit_adjustment(call, settings, out);
    out.block(
        fmt::format("const Head<{}, {}, {}, decltype(adjust)> tensors =", dtype_name(q.type.dtype),
                    settings.causal, settings.plain_softmax),
        [&] {
          out.line("{},", matrix_of("q", q, "head"));
          out.line("{},", matrix_of("k", k, "group"));
          out.line("{},", matrix_of("v", v, "group"));
          out.line("{}, adjust", matrix_of("out", call.results[0], "head"));
        },
        ";");
    out.line("{}(tensors, first_query, first_value);", variant.function);
  });

  GpuKernel kernel = std::move(out).finish();
  kernel.kind = "attention";
  kernel.schedule = fmt::format(
      "{}, in {} on {}", describe(method), dtype_name(q.type.dtype),
      method == AttentionMethod::Decode ? "FMA" : architecture.multiplier(q.type.dtype));
  kernel.grid = [blocks, lds_bytes = variant.lds_bytes](std::span<const std::int64_t> symbols) {
    return GridSize{blocks.evaluate(symbols), lds_bytes};
  };
  return kernel;
}

}  // namespace braze
