#include <cmath>

#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

/// Repeats each key or value head for the query heads that share it.
Value per_query_head(Value x, const Expr& heads) {
  const Shape shape = with_extent(x.shape(), 1, heads);
  const std::vector<Expr> at = axes_of(shape);
  return reindex(x, shape, {with_extent(at, 1, floor_div(at[1], floor_div(heads, x.size(1))))});
}

double scale_of(Call& c, const Attention& attention) {
  const auto width = static_cast<double>(c.sizes.fixed(attention.query.size(3)));
  return attention.scale != 0 ? attention.scale : 1 / std::sqrt(width);
}

void check_shapes(Call& c, const Attention& attention) {
  const Value query = attention.query, key = attention.key, value = attention.value;
  demand(query.rank() == 4 && key.rank() == 4 && value.rank() == 4 && key.size(1) != 0 &&
             key.size(2) != 0,
         "its heads are malformed, or it has no keys");
  c.sizes.require_equal({key.size(0), mod(query.size(1), key.size(1)), key.size(3)},
                        {query.size(0), 0, query.size(3)});
  c.sizes.require_equal(part(value.shape(), 0, 3), part(key.shape(), 0, 3));
}

Values standard_attention(Call& c) {
  c.ignore({"softmax_precision"});
  const bool is_joined = c[0].rank() == 3;
  const auto heads = [&](int i, const char* count) {
    c.ignore({count});
    return is_joined ? split_heads(c, c[i], c.positive(count)) : c.with_rank(i, 4);
  };
  const auto after_past = [&](int i, Value x) {
    if (!c.has(i)) return x;
    c.sizes.require_equal(c.with_rank(i, 4).shape(), with_extent(x.shape(), 2, c[i].size(2)));
    return c.builder.concat({c[i], x}, 2);
  };
  Attention attention{heads(0, "q_num_heads"), after_past(4, heads(1, "kv_num_heads")),
                      after_past(5, heads(2, "kv_num_heads")), c.real("scale", 0),
                      c.real("softcap", 0)};
  if (c.has("scale") && attention.scale == 0) attention.query = attention.query * 0;
  if (c.has(3)) {
    const Value mask = c[3];
    const bool is_bool = mask.dtype() == DType::Bool;
    const int last = checked_axis(-1, mask.rank());
    const Shape none(mask.rank());
    const Shape missing =
        with_extent(none, last, c.sizes.larger(attention.key.size(2) - mask.size(last), 0));
    is_bool
        ? attention.hide_unless(c, padded(mask, none, missing))
        : attention.add(c, padded(cast(mask, attention.query.dtype()), none, missing, -kInfinity));
  }
  Value offset = c.builder.index(c.has(4) ? c[4].size(2) : 0);
  if (c.has(6)) {
    const Value lengths = c.reshaped(c[6], {attention.query.size(0), 1, 1, 1});
    attention.hide_unless(c, attention.key_positions() < lengths);
    offset = lengths - number(lengths, attention.query.size(2));
  }
  const Value behind = attention.query_positions() + offset - attention.key_positions();
  attention.is_causal = c.flag("is_causal") && is_literal(offset, 0);
  if (c.flag("is_causal") && !attention.is_causal) attention.hide_unless(c, behind >= 0);
  if (const auto left = c.integer("left_window_size", -1); left >= 0)
    attention.hide_unless(c, behind <= left);
  if (const auto right = c.integer("right_window_size", -1); right >= 0)
    attention.hide_unless(c, behind >= -right);
  const Value result = attention.result(c);
  const std::int64_t stages = c.integer("qk_matmul_output_mode", 0);
  return {is_joined ? join_heads(result) : result, attention.key, attention.value,
          c.wants(3) ? attention.scores(c, stages) : Value{}};
}

Value rotary_embedding(Call& c) {
  c.ignore({"num_heads", "rotary_embedding_dim"});  // The tables have that many angles.
  const bool is_joined = c[0].rank() == 3;
  const Value x = is_joined ? split_heads(c, c[0], c.positive("num_heads")) : c.with_rank(0, 4);
  const auto angles = [&](int i) { return c.has(3) ? look_up(c, c[i], c[3]) : c[i]; };
  const Value result = rotate(c, x, angles(1), angles(2), c.flag("interleaved"));
  const std::int64_t rotated = c.integer("rotary_embedding_dim", 0);
  c.sizes.require_equal(2 * angles(1).size(-1), rotated == 0 ? x.size(3) : rotated);
  return is_joined ? join_heads(result) : result;
}

}  // namespace

Value split_heads(Call& c, Value x, std::int64_t heads) {
  demand(x.rank() == 3, "it has {} axes where 3 belong", x.rank());
  return transpose(c.reshaped(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 1, 2);
}

Value join_heads(Value x) {
  return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

void Attention::add(Call& c, Value term) {
  const Shape shape = bias ? c.sizes.common(bias->shape(), term.shape()) : term.shape();
  bias = bias ? c.expanded(*bias, shape) + c.expanded(term, shape) : term;
}

void Attention::hide_unless(Call& c, Value visible) {
  add(c, where(visible, constant(query, 0.0), -kInfinity));
}

Value Attention::query_positions() const {
  return placed_at(iota(*query.builder, query.size(2)), 2, 4);
}
Value Attention::key_positions() const {
  return placed_at(iota(*query.builder, key.size(2)), 3, 4);
}

Value Attention::scores(Call& c, std::int64_t stages) const {
  check_shapes(c, *this);
  Value x = matmul(c, query, transposed(per_query_head(key, query.size(1)))) * scale_of(c, *this);
  if (stages > 0 && softcap > 0) x = tanh(x / softcap) * softcap;
  if (stages < 2) return x;
  Attention whole = *this;
  if (is_causal) whole.hide_unless(c, key_positions() <= query_positions());
  if (whole.bias) x = x + c.expanded(*whole.bias, x.shape());
  return stages > 2 ? safe_softmax(x, 3) : x;
}

Value Attention::result(Call& c) const {
  check_shapes(c, *this);
  if (softcap > 0 || is_empty(query.shape()) || is_empty(value.shape()))
    return matmul(c, scores(c, 3), per_query_head(value, query.size(1)));
  Values inputs{query, key, value};
  if (bias) inputs.push_back(c.expanded(*bias, with_extent(query.shape(), 3, key.size(2))));
  return c.builder.attention(inputs, {.scale = scale_of(c, *this), .causal = is_causal});
}

Value rotate(Call& c, Value x, Value cosines, Value sines, bool is_interleaved) {
  const Expr pairs = cosines.size(checked_axis(-1, cosines.rank()));
  demand(c.sizes.is_at_most(2 * pairs, x.size(3)), "it has more angles than pairs");
  const Shape shape = with_extent(x.shape(), 3, 2 * pairs);
  const std::vector<Expr> at = axes_of(shape);
  const Expr pair = is_interleaved ? floor_div(at[3], 2) : mod(at[3], pairs);
  const Expr side = is_interleaved ? mod(at[3], 2) : floor_div(at[3], pairs);
  const auto of_pair = [&](Value table) {
    return reindex(c.expanded(table, {x.size(0), x.size(2), pairs}), shape, {{at[0], at[2], pair}});
  };
  const Value own = slice(x, 3, 0, 2 * pairs);
  const Value other = reindex(
      x, shape, {with_extent(at, 3, at[3] + (1 - 2 * side) * (is_interleaved ? 1 : pairs))});
  const Value sign = cast(c.builder.index(2 * side - 1, shape), x.dtype());
  return c.builder.concat({own * of_pair(cosines) + other * (sign * of_pair(sines)),
                           slice(x, 3, 2 * pairs, x.size(3) - 2 * pairs)},
                          3);
}

Lowerings attention_ops() {
  return {{"Attention", standard_attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace braze::capture::onnx
