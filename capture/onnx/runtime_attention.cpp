#include "capture/onnx/formulas.h"

// The forms of attention that ONNX Runtime's optimizer and model builder write.

namespace braze::capture::onnx {
namespace {

Value after_past(Call& c, Value past, Value x) {
  demand(past.rank() == 4, "its past has {} axes, not 4", past.rank());
  c.sizes.require_equal(past.shape(), with_extent(x.shape(), 2, past.size(2)));
  return c.builder.concat({past, x}, 2);
}

/// Input `mask` has the lengths [batch], or is positive for the keys that count.
Value masked_result(Call& c, Attention attention, int mask) {
  const double hidden = c.real("mask_filter_value", -10000);
  const Expr batch = attention.query.size(0), queries = attention.query.size(2),
             keys = attention.key.size(2);
  attention.scale = c.real("scale", 0);
  if (c.has(mask)) {
    const Value given = cast(c[mask], DType::I64);
    refuse_if(given.rank() > 3 || (given.rank() == 1 && !c.sizes.are_equal(given.size(0), batch)),
              "its mask has an unusual form");
    const Value visible = given.rank() == 1
                              ? attention.key_positions() < placed_at(given, 0, 4)
                              : unsqueeze(given.rank() == 2 ? unsqueeze(given, 1) : given, 1) > 0;
    attention.add(c, where(visible, constant(attention.query, 0.0), hidden));
  }
  if (c.flag("unidirectional") && keys != queries) {
    const Value offset = c.builder.index(keys - queries);
    attention.hide_unless(c, attention.key_positions() <= attention.query_positions() + offset);
  }
  attention.is_causal = c.flag("unidirectional") && keys == queries;
  return join_heads(attention.result(c));
}

/// On the queries, keys and values that lie side by side in `packed`.
Values packed_attention(Call& c, Value packed, int mask, int past, std::optional<Value> bias) {
  c.expect_off({"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"});
  const Integers widths =
      c.list("qkv_hidden_sizes", Integers(3, c.sizes.fixed(packed.size(2)) / 3));
  demand(widths.size() == 3 && std::ranges::min(widths) > 0, "its qkv_hidden_sizes are malformed");
  c.sizes.require_equal(Expr(widths[0]) + widths[1] + widths[2], packed.size(2));
  const auto heads = [&](std::int64_t start, std::int64_t width) {
    return split_heads(c, slice(packed, 2, start, width), c.positive("num_heads"));
  };
  Attention attention{heads(0, widths[0]), heads(widths[0], widths[1]),
                      heads(widths[0] + widths[1], widths[2])};
  attention.bias = bias;
  if (c.has(past)) {
    const Value both = c.with_rank(past, 5);
    c.sizes.require_equal(both.size(0), 2);
    attention.key = after_past(c, select(both, 0, 0), attention.key);
    attention.value = after_past(c, select(both, 0, 1), attention.value);
  }
  const Value result = masked_result(c, attention, mask);
  if (!c.wants(1)) return {result};
  return {result,
          c.builder.concat({unsqueeze(attention.key, 0), unsqueeze(attention.value, 0)}, 0)};
}

Value with_bias(Call& c, Value x) { return c.has(2) ? x + c.expanded(c[2], x.shape()) : x; }

Values attention(Call& c) {
  return packed_attention(c, with_bias(c, matmul(c, c.with_rank(0, 3), c.with_rank(1, 2))), 3, 4,
                          c.optional(5));
}

Values quantized_attention(Call& c) {
  const Value sums =
      integer_matmul(c, c.with_rank(0, 3), c.optional(6), c.with_rank(1, 2), c.optional(7));
  const Value packed = cast(sums, DType::F32) * c.expanded(c.scalar(3) * c[4], sums.shape());
  return packed_attention(c, with_bias(c, packed), 5, 8, std::nullopt);
}

Values multi_head_attention(Call& c) {
  refuse_if(c[0].rank() != 3 || !c.has(2), "its inputs are packed");
  const std::int64_t heads = c.positive("num_heads");
  Values matrices;
  Expr start = 0;
  for (int i = 0; i < 3; ++i) {
    Value x = c[i];
    if (x.rank() == 3 && c.has(3)) {
      demand(c.sizes.is_at_most(start + x.size(2), c.with_rank(3, 1).size(0)),
             "its bias is too short");
      x = x + slice(c[3], 0, start, x.size(2));
      start += x.size(2);
    }
    // Keys and values that come in heads have their bias already.
    matrices.push_back(x.rank() == 4 ? x : split_heads(c, x, heads));
    if (i > 0 && c.has(5 + i)) matrices[i] = after_past(c, c[5 + i], matrices[i]);
  }
  Attention attention{matrices[0], matrices[1], matrices[2]};
  attention.bias = c.optional(5);
  return {masked_result(c, attention, 4), matrices[1], matrices[2]};
}

/// The first positions of the past, then `x`, then zeros. `kept` is [batch, 1, 1, 1].
Value in_cache(Call& c, int past, Value x, Value kept, const Expr& length) {
  const Shape shape = with_extent(x.shape(), 2, length);
  const Value position = placed_at(iota(c.builder, length), 2, 4), offset = position - kept;
  const Value fresh =
      where(offset < number(offset, x.size(2)), gather(x, 2, broadcast(offset, shape)), 0);
  if (!c.has(past)) return fresh;
  const Value old = c.with_rank(past, 4);
  c.sizes.require_equal(old.shape(), with_extent(shape, 2, old.size(2)));
  return where(offset < 0, padded(old, Shape(4), {0, 0, length - old.size(2), 0}), fresh);
}

Values group_query_attention(Call& c) {
  c.expect_off({"qk_output", "sliding_window_cache", "kv_cache_bit_width"});
  c.ignore({"q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"});
  c.choice("k_quant_type", {"NONE"});
  c.choice("v_quant_type", {"NONE"});
  refuse_if(c.integer("smooth_softmax", 0) > 0 || !c.flag("causal", true),
            "its softmax is smooth, or not causal");
  const std::int64_t heads = c.positive("num_heads"), key_heads = c.positive("kv_num_heads");
  const bool is_packed = !c.has(1);
  const Value all = split_heads(c, c[0], is_packed ? heads + 2 * key_heads : heads);
  const auto others = [&](int i) {
    return is_packed ? slice(all, 1, heads + (i - 1) * key_heads, key_heads)
                     : split_heads(c, c[i], key_heads);
  };
  Attention attention{slice(all, 1, 0, heads), others(1), others(2), c.real("scale", 0),
                      c.real("softcap", 0)};
  const Expr batch = all.size(0), queries = all.size(2), total = c.expr(6);
  c.sizes.require_equal({attention.key.size(2), attention.value.size(2)}, {queries, queries});
  const Value lengths = cast(c.reshaped(c[5], {batch, 1, 1, 1}), DType::I64) + 1;
  // A first prompt is padded on the right.
  const bool is_first = c.sizes.are_equal(total, queries);
  const Value kept = is_first ? constant(lengths, 0.0) : lengths - number(lengths, queries);
  const Expr past = c.has(3) ? c.with_rank(3, 4).size(2) : 0, length = c.sizes.larger(total, past);
  c.builder.require((kept >= 0) & (kept <= number(kept, past)) & (lengths <= number(kept, length)),
                    ErrorKind::Index, "GroupQueryAttention: seqlens_k is out of range");
  const Value position = attention.query_positions() + kept;
  const bool is_interleaved = c.flag("rotary_interleaved");
  if (c.flag("do_rotary")) {
    refuse_if(c.has(9), "it has position_ids");
    const Value ids = reshape(broadcast(position, {batch, 1, queries, 1}), {batch, queries});
    for (Value* x : {&attention.query, &attention.key})
      *x = rotate(c, *x, look_up(c, c[7], ids), look_up(c, c[8], ids), is_interleaved);
  }
  attention.key = in_cache(c, 3, attention.key, kept, length);
  attention.value = in_cache(c, 4, attention.value, kept, length);
  const Value keys = attention.key_positions();
  attention.hide_unless(c, (keys <= position) & (keys < lengths));
  if (const auto window = c.integer("local_window_size", -1); window >= 0)
    attention.hide_unless(c, position - keys < window);
  return {join_heads(attention.result(c)), attention.key, attention.value};
}

Value rotary_embedding(Call& c) {
  c.expect_off({"is_packed_batching"});
  refuse_if(c.real("scale", 1) != 1, "it has a scale");
  const Expr pairs = c.with_rank(2, 2).size(1);
  const std::int64_t rotated = c.integer("rotary_embedding_dim", 0),
                     heads = c.integer("num_heads", 0);
  demand(pairs != 0 && heads >= 0, "it has no angles or no heads");
  refuse_if(rotated != 0 && !c.sizes.are_equal(rotated, 2 * pairs),
            "its tables have more angles than it uses");
  const bool is_joined = c[0].rank() == 3;
  const auto usual_heads = [&] {
    return std::max<std::int64_t>(c.sizes.fixed(floor_div(c[0].size(2), 2 * pairs)), 1);
  };
  const Value x =
      is_joined ? split_heads(c, c[0], heads > 0 ? heads : usual_heads()) : c.with_rank(0, 4);
  const Value ids =
      c[1].rank() < 2 ? cast(c.scalar(1), DType::I64) + iota(c.builder, x.size(2)) : c[1];
  const Value result =
      rotate(c, x, look_up(c, c[2], ids), look_up(c, c[3], ids), c.flag("interleaved"));
  return is_joined ? join_heads(result) : result;
}

}  // namespace

Lowerings runtime_attention_ops() {
  return {
      {".Attention", attention},
      {".QAttention", quantized_attention},
      {".MultiHeadAttention", multi_head_attention},
      {".GroupQueryAttention", group_query_attention},
      {".RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace braze::capture::onnx
