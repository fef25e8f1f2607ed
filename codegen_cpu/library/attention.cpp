#include <algorithm>
#include <optional>

#include "codegen_cpu/library/attention_kernel.h"
#include "codegen_cpu/library/for_isa.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"

namespace braze {
namespace {

struct Operands {
  Operand q, k, v;
  std::optional<Operand> mask;
  Operand out;
};

AttentionMethod method_for(const Operand& q, const Operand& k, const AttentionKernel& kernel) {
  // Up to here, a query by itself costs less than its share of the transposing.
  const std::int64_t most_decode_queries = std::max<std::int64_t>(kernel.lanes / 4, 2);
  return choose_attention(q.sizes[2], k.sizes[2],
                          {most_decode_queries, AttentionKernel::kMostShortKeys});
}

/// A unit is a block of queries of one head.
class Attention final : public BoundStep {
 public:
  Attention(Operands operands, node::Attention settings, const AttentionKernel& kernel, int threads)
      : operands_(std::move(operands)),
        settings_(settings),
        kernel_(kernel),
        heads_(operands_.q.sizes[1]),
        queries_(operands_.q.sizes[2]),
        method_(method_for(operands_.q, operands_.k, kernel)),
        block_queries_(method_ == AttentionMethod::Short ? AttentionKernel::kMostShortKeys
                                                         : AttentionKernel::kMostTiledQueries) {
    // Smaller blocks are less efficient, but better than idle threads.
    const auto leaves_threads_idle = [&] {
      return 4 * divide_up(units(), threads) * threads > 5 * units();
    };
    while (block_queries_ > 2 * kernel.lanes && leaves_threads_idle()) block_queries_ /= 2;
  }

  [[nodiscard]] Work work() const override {
    const auto& [q, k, v, mask, out] = operands_;
    if (out.empty()) return {.units = 0};
    constexpr double kSoftmaxProducts = 32;  // What one score's softmax costs, in multiply-adds.
    const double scores = static_cast<double>(q.sizes[0] * heads_) * (queries_ + 2) * k.sizes[2];
    const double products = scores * (kSoftmaxProducts + k.sizes[3] + v.sizes[3]);
    return {.units = units(),
            .cycles = as_cycles(products / kernel_.lanes),
            .scratch_bytes = kernel_.scratch_bytes(method_, k.sizes[3], v.sizes[3])};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* scratch) const override {
    const std::int64_t blocks = blocks_per_head();
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t head = unit / blocks;
      std::int64_t block = unit % blocks;
      // Later causal blocks see more keys: alternating the two ends gives threads equal shares.
      if (settings_.causal) block = block % 2 == 0 ? block / 2 : blocks - 1 - block / 2;
      kernel_.run(method_, describe(frame, head / heads_, head % heads_, block * block_queries_),
                  scratch);
    }
  }

 private:
  [[nodiscard]] std::int64_t blocks_per_head() const { return divide_up(queries_, block_queries_); }
  [[nodiscard]] std::int64_t units() const {
    return operands_.q.sizes[0] * heads_ * blocks_per_head();
  }

  [[nodiscard]] AttentionBlock describe(const Frame& frame, std::int64_t batch, std::int64_t head,
                                        std::int64_t first) const {
    const auto& [q, k, v, mask, out] = operands_;
    const auto row = [&](const Operand& operand, std::int64_t own_head, std::int64_t position) {
      const std::vector<std::int64_t>& strides = operand.strides;
      return batch * strides[0] + own_head * strides[1] + position * strides[2];
    };
    const bool bool_mask = mask && mask->dtype == DType::Bool;
    const void* mask_row = nullptr;
    if (bool_mask) {
      mask_row = mask->data<std::uint8_t>(frame) + row(*mask, head, first);
    } else if (mask) {
      mask_row = mask->data(frame) + row(*mask, head, first);
    }
    return {.q = q.data(frame) + row(q, head, first),
            .k = k.data(frame) + row(k, head / (heads_ / k.sizes[1]), 0),
            .v = v.data(frame) + row(v, head / (heads_ / v.sizes[1]), 0),
            .mask = mask_row,
            .out = out.data(frame) + row(out, head, first),
            .q_stride = q.strides[2],
            .k_stride = k.strides[2],
            .v_stride = v.strides[2],
            .out_stride = out.strides[2],
            .mask_query_stride = mask ? mask->strides[2] : 0,
            .mask_key_stride = mask && mask->sizes[3] > 1 ? mask->strides[3] : 0,
            .first_query = first,
            .queries = std::min(block_queries_, queries_ - first),
            .keys = k.sizes[2],
            .key_size = k.sizes[3],
            .value_size = v.sizes[3],
            .scale = static_cast<float>(settings_.scale),
            .fill = static_cast<float>(settings_.fill.value_or(0)),
            .causal = settings_.causal,
            .plain_softmax = settings_.plain_softmax,
            .bool_mask = bool_mask,
            .fills = settings_.fill.has_value()};
  }

  Operands operands_;
  node::Attention settings_;
  AttentionKernel kernel_;
  std::int64_t heads_;
  std::int64_t queries_;
  AttentionMethod method_;
  std::int64_t block_queries_;
};

void check_operands(const Operands& operands) {
  const auto& [q, k, v, mask, out] = operands;
  if (out.empty()) return;
  for (const Operand* operand : {&k, &v}) {
    if (operand->sizes[1] == 0 || q.sizes[1] % operand->sizes[1] != 0) {
      fail(ErrorKind::Runtime, "attention cannot share {} key or value heads among {} query heads",
           operand->sizes[1], q.sizes[1]);
    }
  }
  const auto has_dense_rows = [](const Operand& operand) {
    return operand.empty() || operand.sizes[3] == 1 || operand.strides[3] == 1;
  };
  ensure(has_dense_rows(q) && has_dense_rows(k) && has_dense_rows(v) && has_dense_rows(out) &&
             (!mask || has_dense_rows(*mask) || mask->strides[3] == 0),
         "attention needs a last stride of 1");
}

AttentionKernel attention_kernel(Isa isa) {
  return for_isa(isa, kAttentionSse42, kAttentionAvx2, kAttentionAvx512);
}

}  // namespace

std::string describe_attention(const TensorRef& q, const TensorRef& k,
                               std::span<const std::int64_t> symbols, Isa isa) {
  const Operand queries(q, symbols);
  const Operand keys(k, symbols);
  return fmt::format("{} x {}: {}", queries.sizes[2], keys.sizes[2],
                     describe(method_for(queries, keys, attention_kernel(isa))));
}

std::shared_ptr<const Step> attention_step(TensorRef q, TensorRef k, TensorRef v,
                                           std::optional<TensorRef> mask, TensorRef out,
                                           node::Attention settings, Isa isa) {
  return make_step([q = std::move(q), k = std::move(k), v = std::move(v), mask = std::move(mask),
                    out = std::move(out), settings,
                    isa](std::span<const std::int64_t> symbols, int threads) {
    Operands operands{{q, symbols}, {k, symbols}, {v, symbols}, std::nullopt, {out, symbols}};
    if (mask) operands.mask.emplace(*mask, symbols);
    check_operands(operands);
    return std::make_unique<Attention>(std::move(operands), settings, attention_kernel(isa),
                                       threads);
  });
}

}  // namespace braze
