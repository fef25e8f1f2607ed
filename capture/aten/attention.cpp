#include <cmath>

#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

Value matmul(Value a, Value b) { return a.builder->matmul(a, b); }

/// Scaled dot-product attention on [batch, heads, length, width] tensors.
struct Attention {
  Value query, key, value;
  std::optional<Value> mask;
  StandardAttention settings;
  std::optional<Value> seeds = {};
  /// What the query has been multiplied by, if the scale is not a constant.
  std::optional<Value> factor = {};
  bool on_gpu = false;  ///< Only the CPU has kernels for float64.

  void scale_query(Value by) {
    factor = by;
    query = query * by;
  }

  /// Whether the Attention node can do it, with all of its results.
  [[nodiscard]] bool fuses() const {
    return (query.dtype() == DType::F32 || !on_gpu) && !is_empty(query.shape()) &&
           !is_empty(value.shape());
  }

  [[nodiscard]] Value fused(const Values& for_gradient = {}) const {
    Values inputs{query, key, value};
    inputs.insert(inputs.end(), for_gradient.begin(), for_gradient.end());
    for (const auto& last : {mask, seeds}) {
      if (last) inputs.push_back(*last);
    }
    StandardAttention own = settings;
    own.gradient = !for_gradient.empty();
    return query.builder->attention(inputs, own);
  }

  /// Repeats each key or value head for the query heads that share it.
  [[nodiscard]] Value per_query_head(Value x) const {
    if (x.size(1) == query.size(1)) return x;
    const Shape shape = with_extent(x.shape(), 1, query.size(1));
    std::vector<Expr> at = axes_of(shape);
    at[1] = floor_div(at[1], floor_div(query.size(1), x.size(1)));
    return reindex(x, shape, {at});
  }

  /// The gradient of per_query_head().
  [[nodiscard]] Value per_key_head(Value x) const {
    if (key.size(1) == query.size(1)) return x;
    const Expr sharing = floor_div(query.size(1), key.size(1));
    return sum(reshape(x, {x.size(0), key.size(1), sharing, x.size(2), x.size(3)}), {2});
  }

  [[nodiscard]] Value scores() const {
    Value x = matmul(query, transposed(per_query_head(key))) * settings.scale;
    if (mask) x = mask->dtype() == DType::Bool ? where(*mask, x, -kInfinity) : x + *mask;
    return settings.causal ? where(positions(x, 3) <= positions(x, 2), x, -kInfinity) : x;
  }

  [[nodiscard]] Value result() const {
    return fuses() ? fused() : matmul(safe_softmax(scores(), 3), per_query_head(value));
  }

  /// Those of the query, the key and the value. The weights are e^(scores - shift) * normalizer.
  [[nodiscard]] Values gradients(Value gradient, Value result, Value shift,
                                 Value normalizer) const {
    const Value expected = sum(gradient * result, {3});
    Values all;
    if (fuses()) {
      Builder& builder = *query.builder;
      const Value call = fused({gradient, builder.concat({shift, normalizer, expected}, 3)});
      all = {call, builder.side_result(call, 1), builder.side_result(call, 2)};
    } else {
      const Value weights = exp(scores() - shift) * normalizer;
      const Value of_weights = matmul(gradient, transposed(per_query_head(value)));
      const Value of_scores = weights * (of_weights - expected) * settings.scale;
      all = {matmul(of_scores, per_query_head(key)), matmul(transposed(of_scores), query),
             matmul(transposed(weights), gradient)};
    }
    return {factor ? all[0] * *factor : all[0], per_key_head(all[1]), per_key_head(all[2])};
  }
};

double usual_scale(const Expr& width) {
  return 1 / std::sqrt(static_cast<double>(width.constant_term()));
}

/// A symbolic width goes into the query, as the node's scale is a constant.
Attention with_usual_scale(Attention attention) {
  const Expr width = attention.query.size(3);
  if (width.is_constant()) {
    attention.settings.scale = usual_scale(width);
  } else {
    attention.scale_query(rsqrt(number(attention.query, width)));
  }
  return attention;
}

/// Where an attention op has its arguments. The key and the value follow the query.
struct Parameters {
  int query, dropout, causal;
  std::optional<int> mask;
  int scale;
  std::optional<int> seeds = {};
};

Attention attention_of(Call& c, const Parameters& at) {
  refuse_if(is_empty(c[at.query + 1].shape()), "there are no keys");
  Attention attention{
      c[at.query], c[at.query + 1], c[at.query + 2], {}, {.causal = c.flag(at.causal)}};
  attention.on_gpu = c.on_gpu();
  if (c.real(at.dropout) != 0) {
    refuse_if(!at.seeds || !attention.fuses(), "it has dropout");
    attention.settings.dropout = c.real(at.dropout);
    attention.seeds = c.tensor(at.seeds.value_or(0));
  }
  if (at.mask && c.has(*at.mask)) {
    const Value mask = c.tensor(*at.mask);
    attention.mask = mask.dtype() == DType::Bool ? mask : c.unrounded(*at.mask);
  }
  if (!c.has(at.scale)) return with_usual_scale(attention);
  if (c.is_constant(at.scale)) {
    attention.settings.scale = c.real(at.scale);
  } else {
    attention.scale_query(c.unrounded(at.scale));
  }
  return attention;
}

Value gpu_flash_attention(Call& c) {
  const Attention attention = attention_of(c, {0, 3, 4, std::nullopt, 6});
  refuse_if(attention.settings.causal && attention.query.size(2) != attention.key.size(2),
            "its causal mask is aligned with the last key");
  return attention.result();
}

Values flash_attention(Call& c) {
  const Attention attention = attention_of(c, {0, 3, 4, 5, 6});
  const Value result = attention.result();
  if (attention.fuses()) {
    const Value statistics = c.builder().side_result(result, 1);
    return {result, slice(statistics, 3, 0, 1) - log(slice(statistics, 3, 1, 1))};
  }
  const Value shift = log_sum_exp(attention.scores(), {3});
  return {result, where(eq(shift, -kInfinity), 0, shift)};
}

Values flash_attention_backward(Call& c) {
  const Value shift = unsqueeze(c.unrounded(5), 3);
  return attention_of(c, {1, 6, 7, 8, 9})
      .gradients(c[0], c[4], shift, constant(shift, 1.0, shift.shape()));
}

Values own_attention(Call& c) {
  const Attention attention = attention_of(c, {0, 5, 6, 3, 7, 4});
  refuse_if(!attention.fuses(), "it is empty, or in float64 on a GPU");
  const Value result = attention.fused();
  return {result, c.builder().side_result(result, 1)};
}

Values own_attention_backward(Call& c) {
  const Value statistics = c.unrounded(2);
  return attention_of(c, {3, 8, 9, 6, 10, 7})
      .gradients(c[0], c[1], slice(statistics, 3, 0, 1), slice(statistics, 3, 1, 1));
}

/// [batch, length, inputs] to [batch, length, outputs]
Value linear(Call& c, Value x, Value weight, Value bias) {
  const Value rows = reshape(x, {x.size(0) * x.size(1), x.size(2)});
  const Value y = c.rounded(matmul(rows, transposed(weight)) + bias);
  return reshape(y, {x.size(0), x.size(1), weight.size(0)});
}

/// In PyTorch's own layers a true entry hides a key. Type 1 is a mask per batch entry.
Value visible_keys(Call& c, int mask, int type) {
  const Value visible = !c.tensor(mask);
  if (visible.rank() == 4) return visible;
  refuse_if(visible.rank() != 2 || !c.has(type), "the mask's form is unknown");
  return c.integer(type) == 1 ? unsqueeze(unsqueeze(visible, 1), 1) : visible;
}

/// From argument `first` on: width, heads, then the weights and biases of the two projections.
/// Returns the output and each head's weights.
Values multi_head_attention(Call& c, const Values& inputs, int first, std::optional<Value> mask) {
  const Expr width = c.expr(first);
  const Expr heads = c.expr(first + 1);
  refuse_if(inputs[0].rank() != 3, "the input is not a batch of sequences");
  const bool shared = inputs[0].id == inputs[1].id && inputs[1].id == inputs[2].id;
  const auto project = [&](int i) {
    const auto third = [&](Value x, int axis) { return slice(x, axis, i * width, width); };
    const Value x = shared ? third(linear(c, inputs[i], c[first + 2], c[first + 3]), 2)
                           : linear(c, inputs[i], third(c[first + 2], 0), third(c[first + 3], 0));
    return transpose(reshape(x, {x.size(0), x.size(1), heads, floor_div(width, heads)}), 1, 2);
  };
  const Attention attention =
      with_usual_scale({project(0), project(1), project(2), mask, {}, {}, {}, c.on_gpu()});
  Value mixed = c.rounded(attention.result());
  if (mask) {
    // Unlike scaled_dot_product_attention, these layers give NaN where every key is hidden.
    mixed = where(reduce(Op::Maximum, *mask, {mask->rank() - 1}), mixed, kNan);
  }
  mixed = reshape(transpose(mixed, 1, 2), inputs[0].shape());
  return {linear(c, mixed, c[first + 4], c[first + 5]), softmax(attention.scores(), 3)};
}

Values native_multi_head_attention(Call& c) {
  const auto mask = c.has(9) ? std::optional(visible_keys(c, 9, 12)) : std::nullopt;
  Values results = multi_head_attention(c, {c[0], c[1], c[2]}, 3, mask);
  if (c.flag(11)) results[1] = mean(results[1], {1});
  return results;
}

Value encoder_layer(Call& c) {
  const auto mask = c.has(18) ? std::optional(visible_keys(c, 18, 19)) : std::nullopt;
  const auto norm = [&](Value x, int weight) {
    return c.rounded(affine(normalize(x, {2}, c.unrounded(9)).value, c[weight], c[weight + 1]));
  };
  const auto attend = [&](Value x) { return multi_head_attention(c, {x, x, x}, 1, mask)[0]; };
  const auto feed_forward = [&](Value x) {
    const Value hidden = linear(c, x, c[14], c[15]);
    return linear(c, c.rounded(matmul_activation(hidden, c.flag(7), c.on_gpu())), c[16], c[17]);
  };
  Value x = c[0];
  refuse_if(x.rank() != 3, "the input is not a batch of sequences");
  if (c.flag(8)) {
    x = c.rounded(x + attend(norm(x, 10)));
    return x + feed_forward(norm(x, 12));
  }
  x = norm(c.rounded(x + attend(x)), 10);
  return norm(c.rounded(x + feed_forward(x)), 12);
}

}  // namespace

Lowerings attention_ops() {
  return {
      {"_scaled_dot_product_flash_attention_for_cpu", flash_attention},
      {"_scaled_dot_product_flash_attention_for_cpu_backward", flash_attention_backward},
      {"braze.attention", own_attention},
      {"braze.attention_backward", own_attention_backward},
      {"_scaled_dot_product_flash_attention", gpu_flash_attention},
      {"_scaled_dot_product_efficient_attention",
       [](Call& c) { return attention_of(c, {0, 5, 6, 3, 7}).result(); }},
      {"_scaled_dot_product_cudnn_attention",
       [](Call& c) { return attention_of(c, {0, 5, 6, 3, 8}).result(); }},
      {"_native_multi_head_attention", native_multi_head_attention},
      {"_transformer_encoder_layer_fwd", encoder_layer},
  };
}

}  // namespace braze::capture::aten
