#include <algorithm>

#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"
#include "support/dropout.h"

namespace braze::codegen_cpu {
namespace {

/// What one score's softmax costs, in multiply-adds.
constexpr double kSoftmaxMultiplyAdds = 32;

/// An attention node at known sizes.
class Problem {
 public:
  Problem(const AttentionCall& call, std::span<const std::int64_t> symbols)
      : settings(call.settings) {
    for (const TensorRef& tensor : call.arguments) arguments.emplace_back(tensor, symbols);
    for (const TensorRef& tensor : call.results) results.emplace_back(tensor, symbols);
  }

  [[nodiscard]] std::int64_t all_heads() const { return arguments[0].sizes[0] * heads(); }
  [[nodiscard]] std::int64_t queries() const { return arguments[0].sizes[2]; }
  [[nodiscard]] std::int64_t keys() const { return arguments[1].sizes[2]; }
  [[nodiscard]] std::int64_t key_size() const { return arguments[1].sizes[3]; }
  [[nodiscard]] std::int64_t value_size() const { return arguments[2].sizes[3]; }
  [[nodiscard]] double scores() const {
    return static_cast<double>(all_heads()) * (queries() + 2) * keys();
  }

  [[nodiscard]] AttentionMethod method(const AttentionKernel& kernel) const {
    // Up to here, a query by itself costs less than its share of the transposing.
    const std::int64_t few = std::max<std::int64_t>(kernel.lanes / 4, 2);
    return choose_attention(results.size() > 1 || settings.dropout > 0, queries(), keys(),
                            {few, AttentionKernel::kMostShortKeys});
  }

  void check() const {
    if (all_heads() == 0) return;
    for (const Operand& operand : std::span(arguments).subspan(1, 2)) {
      if (operand.sizes[1] == 0 || heads() % operand.sizes[1] != 0) {
        fail(ErrorKind::Runtime,
             "attention cannot share {} key or value heads among {} query heads", operand.sizes[1],
             heads());
      }
    }
    for (const auto* operands : {&arguments, &results}) {
      for (const Operand& operand : *operands) {
        ensure(operand.empty() || operand.sizes[3] == 1 || operand.strides[3] == 1 ||
                   (&operand == mask() && operand.strides[3] == 0),
               "attention needs a last stride of 1");
      }
    }
  }

  /// `head` counts through all batch entries.
  template <class T = float>
  [[nodiscard]] T* row(const Frame& frame, const Operand& operand, std::int64_t head,
                       std::int64_t position = 0) const {
    const std::int64_t own_head = head % heads() / (heads() / operand.sizes[1]);
    return operand.data<T>(frame) + head / heads() * operand.strides[0] +
           own_head * operand.strides[1] + position * operand.strides[2];
  }

  [[nodiscard]] AttentionBlock block(const Frame& frame, std::int64_t head, std::int64_t first,
                                     std::int64_t most_queries) const {
    AttentionBlock block{.q = row(frame, arguments[0], head, first),
                         .k = row(frame, arguments[1], head),
                         .v = row(frame, arguments[2], head),
                         .out = row(frame, results[0], head, first),
                         .q_stride = arguments[0].strides[2],
                         .k_stride = arguments[1].strides[2],
                         .v_stride = arguments[2].strides[2],
                         .out_stride = results[0].strides[2],
                         .first_query = first,
                         .queries = std::min(most_queries, queries() - first),
                         .keys = keys(),
                         .key_size = key_size(),
                         .value_size = value_size(),
                         .scale = static_cast<float>(settings.scale),
                         .fill = static_cast<float>(settings.fill.value_or(0)),
                         .causal = settings.causal,
                         .plain_softmax = settings.plain_softmax,
                         .fills = settings.fill.has_value()};
    if (const Operand* own = mask()) {
      block.bool_mask = own->dtype == DType::Bool;
      block.mask = block.bool_mask ? static_cast<void*>(row<std::uint8_t>(frame, *own, head, first))
                                   : row(frame, *own, head, first);
      block.mask_query_stride = own->strides[2];
      block.mask_key_stride = own->sizes[3] > 1 ? own->strides[3] : 0;
    }
    if (results.size() > 1) {
      const Operand& statistics = settings.gradient ? arguments[4] : results[1];
      block.statistics = row(frame, statistics, head, first);
      block.statistics_stride = statistics.strides[2];
    }
    if (settings.dropout > 0) {
      block.seeds = row<std::int32_t>(frame, arguments.back(), head, first);
      block.seed_stride = arguments.back().strides[2];
      block.threshold = dropout::threshold(settings.dropout);
      block.kept_scale = static_cast<float>(1 / (1 - settings.dropout));
    }
    return block;
  }

  StandardAttention settings;
  std::vector<Operand> arguments, results;

 private:
  [[nodiscard]] std::int64_t heads() const { return arguments[0].sizes[1]; }
  [[nodiscard]] const Operand* mask() const {
    const auto position = settings.mask_among(arguments.size());
    return position ? &arguments[*position] : nullptr;
  }
};

/// A unit is a block of queries of one head.
BoundStep bind_forward(const Problem& problem, const AttentionKernel& kernel, int threads) {
  const AttentionMethod method = problem.method(kernel);
  std::int64_t queries = method == AttentionMethod::Short ? AttentionKernel::kMostShortKeys
                                                          : AttentionKernel::kMostTiledQueries;
  const auto units = [&] { return problem.all_heads() * divide_up(problem.queries(), queries); };
  // Smaller blocks are less efficient, but better than idle threads.
  while (queries > 2 * kernel.lanes && 4 * divide_up(units(), threads) * threads > 5 * units())
    queries /= 2;
  const double each = kSoftmaxMultiplyAdds + problem.key_size() + problem.value_size();
  return {{.units = units(),
           .cycles = as_cycles(problem.scores() * each / kernel.lanes),
           .scratch_bytes = kernel.scratch_bytes(method, problem.key_size(), problem.value_size())},
          [=](const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch) {
            const std::int64_t blocks = divide_up(problem.queries(), queries);
            for (std::int64_t unit = begin; unit < end; ++unit) {
              std::int64_t block = unit % blocks;
              // Later causal blocks see more keys: alternating the two ends gives threads equal
              // shares.
              block = block % 2 == 0 ? block / 2 : blocks - 1 - block / 2;
              kernel.run(method, problem.block(frame, unit / blocks, block * queries, queries),
                         scratch);
            }
          }};
}

/// A unit is a part of a head: some of its keys and as many of its queries. Under a causal flag,
/// early keys cost more and early queries less, so the parts are about equal.
BoundStep bind_gradient(const Problem& problem, const AttentionKernel& kernel, int threads) {
  constexpr std::int64_t kBlock = AttentionKernel::kGradientKeys;
  const std::int64_t blocks = divide_up(problem.keys(), kBlock);
  // A score is worked out twice if its query and its key are in different parts.
  const auto each = [&](std::int64_t count) {
    const double score = 2 * kSoftmaxMultiplyAdds + problem.key_size() + problem.value_size();
    return score * (2 - 1.0 / count) + 2 * problem.key_size() + problem.value_size();
  };
  const auto time = [&](std::int64_t count) {
    return each(count) * divide_up(problem.all_heads() * count, threads) * divide_up(blocks, count);
  };
  std::int64_t parts = 1;
  for (std::int64_t count = 2; count <= std::min<std::int64_t>(blocks, threads); ++count) {
    if (time(count) < time(parts)) parts = count;
  }
  return {
      {.units = problem.all_heads() * parts,
       .cycles = as_cycles(problem.scores() * each(parts) / kernel.lanes),
       .scratch_bytes = kernel.gradient_scratch_bytes(problem.key_size(), problem.value_size())},
      [=](const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch) {
        const Operand& of_result = problem.arguments[3];
        const Operand& of_k = problem.results[1];
        const Operand& of_v = problem.results[2];
        for (std::int64_t unit = begin; unit < end; ++unit) {
          const std::int64_t head = unit / parts;
          const std::int64_t part = unit % parts;
          kernel.differentiate(problem.block(frame, head, 0, problem.queries()),
                               {.of_result = problem.row(frame, of_result, head),
                                .of_k = problem.row(frame, of_k, head),
                                .of_v = problem.row(frame, of_v, head),
                                .result_stride = of_result.strides[2],
                                .k_stride = of_k.strides[2],
                                .v_stride = of_v.strides[2],
                                .first_query = problem.queries() * part / parts,
                                .end_query = problem.queries() * (part + 1) / parts,
                                .first_key = blocks * part / parts * kBlock,
                                .end_key = blocks * (part + 1) / parts * kBlock},
                               scratch);
        }
      }};
}

}  // namespace

std::string describe_attention(const AttentionCall& call, std::span<const std::int64_t> symbols,
                               Isa isa) {
  const Problem problem(call, symbols);
  return fmt::format("{} x {}: {}", problem.queries(), problem.keys(),
                     call.settings.gradient ? kAttentionGradientReason
                                            : describe(problem.method(kernels_for(isa).attention)));
}

Step attention_step(AttentionCall call, Isa isa) {
  return [call = std::move(call), kernel = kernels_for(isa).attention](
             std::span<const std::int64_t> symbols, int threads) {
    Problem problem(call, symbols);
    problem.check();
    return call.settings.gradient ? bind_gradient(problem, kernel, threads)
                                  : bind_forward(problem, kernel, threads);
  };
}

}  // namespace braze::codegen_cpu
