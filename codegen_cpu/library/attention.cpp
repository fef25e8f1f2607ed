#include <algorithm>

#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"
#include "graph/ir/block_mask.h"
#include "support/dropout.h"

namespace braze::codegen_cpu {
namespace {

/// What one score's softmax costs, in multiply-adds.
constexpr double kSoftmaxMultiplyAdds = 32;

static_assert(GeneratedScoreMod::kBlock == kMaskBlock);

/// An attention node at known sizes.
class Problem {
 public:
  Problem(const AttentionCall& call, std::span<const std::int64_t> symbols)
      : settings(call.settings), score_mod_(call.score_mod) {
    if (call.blocks) blocks_.emplace(*call.blocks, symbols);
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

  [[nodiscard]] bool uses_tiles() const { return results[0].dtype == DType::BF16; }

  [[nodiscard]] AttentionMethod method(Isa isa) const {
    if (score_mod_) return AttentionMethod::Tiled;
    // Up to here, a query by itself costs less than its share of the transposing.
    const std::int64_t few =
        std::max<std::int64_t>(vector_bytes(isa) / byte_size(results[0].dtype) / 4, 2);
    return choose_attention(results.size() > 1 || settings.dropout > 0, queries(), keys(),
                            {few, AttentionLimits::kMostShortKeys});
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
  template <class T>
  [[nodiscard]] T* row(const Frame& frame, const Operand& operand, std::int64_t head,
                       std::int64_t position = 0) const {
    const std::int64_t own_head = head % heads() / (heads() / operand.sizes[1]);
    return static_cast<T*>(operand.address(frame, head / heads() * operand.strides[0] +
                                                      own_head * operand.strides[1] +
                                                      position * operand.strides[2]));
  }

  template <class T>
  [[nodiscard]] AttentionBlockOf<T> block(const Frame& frame, std::int64_t head, std::int64_t first,
                                          std::int64_t most_queries) const {
    return {rows(frame, head, first, most_queries), row<T>(frame, arguments[0], head, first),
            row<T>(frame, arguments[1], head), row<T>(frame, arguments[2], head),
            row<T>(frame, results[0], head, first)};
  }

  [[nodiscard]] AttentionRows rows(const Frame& frame, std::int64_t head, std::int64_t first,
                                   std::int64_t most_queries) const {
    AttentionRows block{.q_stride = arguments[0].strides[2],
                        .k_stride = arguments[1].strides[2],
                        .v_stride = arguments[2].strides[2],
                        .out_stride = results[0].strides[2],
                        .first_query = first,
                        .queries = std::min(most_queries, queries() - first),
                        .keys = keys(),
                        .key_size = key_size(),
                        .value_size = value_size(),
                        .scale = settings.scale,
                        .fill = settings.fill.value_or(0),
                        .causal = settings.causal,
                        .plain_softmax = settings.plain_softmax,
                        .fills = settings.fill.has_value()};
    if (const Operand* own = mask()) {
      block.bool_mask = own->dtype == DType::Bool;
      block.mask = row<void>(frame, *own, head, first);
      block.mask_query_stride = own->strides[2];
      block.mask_key_stride = own->sizes[3] > 1 ? own->strides[3] : 0;
    }
    if (results.size() > 1) {
      const Operand& statistics = settings.gradient ? arguments[4] : results[1];
      block.statistics = row<void>(frame, statistics, head, first);
      block.statistics_stride = statistics.strides[2];
    }
    if (settings.dropout > 0) {
      block.seeds = row<std::int32_t>(frame, arguments.back(), head, first);
      block.seed_stride = arguments.back().strides[2];
      block.threshold = dropout::threshold(settings.dropout);
      block.kept_scale = static_cast<float>(1 / (1 - settings.dropout));
    }
    if (score_mod_) {
      block.score_mod = {score_mod_->function,
                         frame.buffers,
                         score_mod_->buffer_ids.data(),
                         frame.symbols,
                         head / heads(),
                         head % heads(),
                         blocks_ ? row<std::uint8_t>(frame, *blocks_, head) : nullptr,
                         blocks_ ? blocks_->strides[2] : 0,
                         blocks_ ? blocks_->strides[3] : 0};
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

  std::optional<Epilogue> score_mod_;
  std::optional<Operand> blocks_;
};

/// A unit is a block of at most `queries` queries of one head. `run` also gets the thread's next
/// block, if it has one.
template <class T, class Run>
BoundStep bind_blocks(const Problem& problem, std::int64_t queries, BoundStep::Work work,
                      int threads, const Run& run) {
  constexpr std::int64_t kFewestQueries = 32;
  const auto units = [&] { return problem.all_heads() * divide_up(problem.queries(), queries); };
  // Smaller blocks are less efficient, but better than idle threads.
  while (queries > kFewestQueries && 4 * divide_up(units(), threads) * threads > 5 * units())
    queries /= 2;
  work.units = units();
  return {work, [=](const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch) {
            const std::int64_t blocks = divide_up(problem.queries(), queries);
            const auto block_at = [&](std::int64_t unit) -> std::optional<AttentionBlockOf<T>> {
              if (unit == end) return std::nullopt;
              // Later causal blocks see more keys: alternating the two ends gives threads equal
              // shares.
              const std::int64_t turn = unit % blocks;
              const std::int64_t block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
              return problem.block<T>(frame, unit / blocks, block * queries, queries);
            };
            for (auto block = block_at(begin); block;) {
              const auto next = block_at(++begin);
              run(*block, next ? &*next : nullptr, scratch);
              block = next;
            }
          }};
}

template <class T>
BoundStep bind_forward(const Problem& problem, const AttentionKernelOf<T>& kernel,
                       AttentionMethod method, int threads) {
  const double each = kSoftmaxMultiplyAdds + problem.key_size() + problem.value_size();
  return bind_blocks<T>(
      problem,
      method == AttentionMethod::Short ? AttentionLimits::kMostShortKeys
                                       : AttentionLimits::kMostTiledQueries,
      {.cycles = as_cycles(problem.scores() * each / kernel.lanes),
       .scratch_bytes = kernel.scratch_bytes(method, problem.key_size(), problem.value_size())},
      threads, [=](const auto& block, const auto* /*next*/, std::byte* scratch) {
        kernel.run(method, block, scratch);
      });
}

BoundStep bind_tiles(const Problem& problem, const TileAttentionKernel& kernel, int threads) {
  // Packing a key costs as much as this many of its scores.
  constexpr double kPacking = 32;
  const double scores =
      problem.scores() + kPacking * static_cast<double>(problem.all_heads() * problem.keys());
  return bind_blocks<bz::bf16>(
      problem, TileAttentionKernel::kMostQueries,
      {.cycles = as_cycles(scores),
       .scratch_bytes = kernel.scratch_bytes(problem.key_size(), problem.value_size())},
      threads, kernel.run);
}

/// A unit is a part of a head: some of its keys and as many of its queries. Under a causal flag,
/// early keys cost more and early queries less, so the parts are about equal.
template <class T>
BoundStep bind_gradient(const Problem& problem, const AttentionKernelOf<T>& kernel, int threads) {
  constexpr std::int64_t kBlock = AttentionLimits::kGradientKeys;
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
          kernel.differentiate(problem.block<T>(frame, head, 0, problem.queries()),
                               {.of_result = problem.row<T>(frame, of_result, head),
                                .of_k = problem.row<T>(frame, of_k, head),
                                .of_v = problem.row<T>(frame, of_v, head),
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
                     : problem.uses_tiles() ? "tiles of bfloat16 around an online softmax"
                                            : describe(problem.method(isa)));
}

Step attention_step(AttentionCall call, Isa isa) {
  return [call = std::move(call), isa](std::span<const std::int64_t> symbols, int threads) {
    Problem problem(call, symbols);
    problem.check();
    if (problem.uses_tiles()) return bind_tiles(problem, tile_kernels_for(isa)->attention, threads);
    const auto bind = [&](const auto* kernel) {
      return call.settings.gradient ? bind_gradient(problem, *kernel, threads)
                                    : bind_forward(problem, *kernel, problem.method(isa), threads);
    };
    const Kernels& kernels = kernels_for(isa);
    return problem.results[0].dtype == DType::F64 ? bind(kernels.attention64)
                                                  : bind(kernels.attention32);
  };
}

}  // namespace braze::codegen_cpu
