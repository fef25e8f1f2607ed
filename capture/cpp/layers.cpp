#include "braze/layers.h"

#include <fmt/ranges.h>

#include "capture/cpp/trace.h"
#include "capture/values/axes.h"

namespace braze {

using namespace capture;

namespace {

using aten::joined;
using aten::part;

/// Unless `holds`, an error that shows the operands.
void check(bool holds, std::string_view op, std::string_view rule,
           std::initializer_list<std::optional<Traced>> operands) {
  if (holds) return;
  std::vector<std::string> types;
  for (const std::optional<Traced>& x : operands) {
    if (x) types.push_back(Trace::current().describe(Trace::value_of(*x)));
  }
  fail(ErrorKind::InvalidArgument, "{} of {}: {}", op, fmt::join(types, ", "), rule);
}

/// An op whose result has the type of `x`, which holds floats.
Traced of_floats(std::string_view op, const Traced& x, std::vector<Argument> settings = {}) {
  check(is_float(x.dtype()), op, "it takes floats", {x});
  settings.insert(settings.begin(), as_argument(x));
  return Trace::current().lower(fmt::format("aten.{}.default", op), std::move(settings),
                                Trace::value_of(x).node().type);
}

bool is_vector_of(const std::optional<Traced>& x, Size length, DType dtype) {
  return !x || (x->rank() == 1 && x->size(0) == length && x->dtype() == dtype);
}

/// `rows` is [M, K] and `columns` [K, N], or both have one more axis in front.
Traced matmul_of(Value rows, Value columns, const std::optional<Traced>& bias, const Shape& shape) {
  const TensorType type{rows.dtype(),
                        aten::with_extent(rows.shape(), rows.rank() - 1, columns.size(-1))};
  Trace& trace = Trace::current();
  const Argument one{Expr(1)};
  const Traced flat =
      bias ? trace.lower("aten.addmm.default",
                         {as_argument(bias), as_argument(rows), as_argument(columns), one, one},
                         type)
           : trace.lower("aten.mm.default", {as_argument(rows), as_argument(columns)}, type);
  return trace.lower("aten.view.default", {as_argument(flat)}, {type.dtype, shape});
}

Value with_shape(Value x, const Shape& shape) {
  return Trace::value_of(
      Trace::current().lower("aten.view.default", {as_argument(x)}, {x.dtype(), shape}));
}

Traced times_matrix(Value x, Value matrix, const std::optional<Traced>& bias) {
  const Shape leading = part(x.shape(), 0, x.rank() - 1);
  return matmul_of(with_shape(x, {numel(leading), x.size(-1)}), matrix, bias,
                   joined(leading, {matrix.size(1)}));
}

/// How many windows fit along an axis.
Expr window_count(std::string_view op, Size extent, Size window, std::int64_t stride,
                  std::int64_t padding) {
  demand(stride > 0 && padding >= 0 && window > 0,
         "{}: windows, strides and dilations must be positive, and padding not negative", op);
  const Size room = extent + 2 * padding - window;
  demand(room >= 0, "{}: the window is larger than the padded image", op);
  return Trace::current().settled(Trace::expr_of(room / stride + 1));
}

}  // namespace

Traced relu(const Traced& x) {
  return Trace::current().lower("aten.relu.default", {as_argument(x)},
                                Trace::value_of(x).node().type);
}

Traced gelu(const Traced& x) { return of_floats("gelu", x, {{std::string("none")}}); }
Traced silu(const Traced& x) { return of_floats("silu", x); }

Traced softmax(const Traced& x, int axis) {
  return of_floats("_softmax", x, {{Expr(checked_axis("softmax", axis, x.rank()))}});
}

Traced log_softmax(const Traced& x, int axis) {
  return of_floats("_log_softmax", x, {{Expr(checked_axis("log_softmax", axis, x.rank()))}});
}

Traced layer_norm(const Traced& x, const std::optional<Traced>& weight,
                  const std::optional<Traced>& bias, double epsilon) {
  check(x.rank() > 0 && is_vector_of(weight, x.size(-1), x.dtype()) &&
            is_vector_of(bias, x.size(-1), x.dtype()),
        "layer_norm", "the weight and bias must be like the last axis", {x, weight, bias});
  return of_floats("native_layer_norm", x,
                   {as_argument(Shape{Trace::expr_of(x.size(-1))}),
                    as_argument(weight),
                    as_argument(bias),
                    {epsilon}});
}

Traced embedding(const Traced& indices, const Traced& table) {
  check(table.rank() == 2, "embedding", "the table must have two axes", {indices, table});
  const Shape shape = joined(Trace::value_of(indices).shape(), {Trace::expr_of(table.size(1))});
  return Trace::current().lower("aten.embedding.default",
                                {as_argument(table), as_argument(indices)}, {table.dtype(), shape});
}

Traced matmul(const Traced& a, const Traced& b) {
  check(a.rank() > 0 && b.rank() > 0 && a.dtype() == b.dtype() &&
            a.size(-1) == b.size(b.rank() == 1 ? 0 : -2),
        "matmul", "the dtypes and the inner extents must agree", {a, b});
  if (b.rank() == 1) return matmul(a, b.unsqueeze(1)).select(-1, 0);
  const Value left = Trace::value_of(a);
  const Value right = Trace::value_of(b);
  if (b.rank() == 2) return times_matrix(left, right, std::nullopt);
  if (a.rank() == 1) return matmul(a.unsqueeze(0), b).select(-2, 0);
  const Shape batch = Trace::current().common_shape("matmul", part(left.shape(), 0, a.rank() - 2),
                                                    part(right.shape(), 0, b.rank() - 2));
  const auto batched = [&](Value x) {
    const Shape matrix{x.size(-2), x.size(-1)};
    return with_shape(aten::broadcast(x, joined(batch, matrix)), joined({numel(batch)}, matrix));
  };
  return matmul_of(batched(left), batched(right), std::nullopt,
                   joined(batch, {left.size(-2), right.size(-1)}));
}

Traced linear(const Traced& x, const Traced& weight, const std::optional<Traced>& bias) {
  check(x.rank() > 0 && weight.rank() == 2 && x.dtype() == weight.dtype() &&
            x.size(-1) == weight.size(1) && is_vector_of(bias, weight.size(0), x.dtype()),
        "linear", "it takes [..., inputs], [outputs, inputs] and [outputs] of one dtype",
        {x, weight, bias});
  return times_matrix(Trace::value_of(x), graph::transposed(Trace::value_of(weight)), bias);
}

Traced conv(const Traced& image, const Traced& weight, const std::optional<Traced>& bias,
            const ConvSettings& settings) {
  const int spatial = image.rank() - 2;
  const std::int64_t groups = settings.groups;
  check(spatial >= 1 && spatial <= 3 && weight.rank() == image.rank() && groups > 0 &&
            image.dtype() == weight.dtype() && image.size(1) == weight.size(1) * groups &&
            weight.size(0) % groups == 0 && is_vector_of(bias, weight.size(0), image.dtype()),
        "conv", "the ranks, dtypes, channels and groups must agree", {image, weight, bias});
  const auto setting = [&](const std::vector<std::int64_t>& list, int axis) {
    demand(list.size() == 1 || std::ssize(list) == spatial,
           "conv: a setting has {} numbers for {} spatial axes", list.size(), spatial);
    return list[list.size() == 1 ? 0 : axis];
  };
  Shape shape{Trace::expr_of(image.size(0)), Trace::expr_of(weight.size(0))};
  for (int axis = 0; axis < spatial; ++axis) {
    const std::int64_t dilation = setting(settings.dilation, axis);
    const Size window = dilation > 0 ? (weight.size(axis + 2).value() - 1) * dilation + 1 : 0;
    shape.push_back(window_count("conv", image.size(axis + 2), window,
                                 setting(settings.stride, axis), setting(settings.padding, axis)));
  }
  return Trace::current().lower("aten.convolution.default",
                                {as_argument(image),
                                 as_argument(weight),
                                 as_argument(bias),
                                 as_argument(settings.stride),
                                 as_argument(settings.padding),
                                 as_argument(settings.dilation),
                                 {false},
                                 {Expr(0)},
                                 {Expr(groups)}},
                                {image.dtype(), shape});
}

Traced max_pool2d(const Traced& image, std::int64_t window, std::int64_t stride,
                  std::int64_t padding) {
  check(image.rank() == 4 && padding <= window / 2, "max_pool2d",
        "it takes four axes, and padding of at most half the window", {image});
  Shape shape = Trace::value_of(image).shape();
  for (const int axis : {2, 3})
    shape[axis] = window_count("max_pool2d", image.size(axis), window, stride, padding);
  return Trace::current().lower(
      "aten.max_pool2d_with_indices.default",
      {as_argument(image), {Expr(window)}, {Expr(stride)}, {Expr(padding)}, {Expr(1)}},
      {image.dtype(), shape});
}

Traced attention(const Traced& query, const Traced& key, const Traced& value,
                 const AttentionSettings& settings) {
  const auto is_like_query = [&](const Traced& x) {
    return x.rank() == 4 && x.dtype() == query.dtype() && x.size(0) == query.size(0);
  };
  check(is_like_query(query) && is_like_query(key) && is_like_query(value) &&
            is_float(query.dtype()) && key.size(1) > 0 && query.size(1) % key.size(1) == 0 &&
            key.size(1) == value.size(1) && key.size(2) == value.size(2) &&
            query.size(3) == key.size(3),
        "attention", "it takes floats of [B, H, L, D], [B, G, S, D] and [B, G, S, E]",
        {query, key, value});
  std::optional<Traced> mask = settings.mask;
  if (mask) mask = mask->expand({query.size(0), query.size(1), query.size(2), key.size(2)});
  const Shape shape =
      aten::with_extent(Trace::value_of(query).shape(), 3, Trace::expr_of(value.size(3)));
  return Trace::current().lower("aten._scaled_dot_product_flash_attention_for_cpu.default",
                                {as_argument(query),
                                 as_argument(key),
                                 as_argument(value),
                                 {0.0},
                                 {settings.causal},
                                 as_argument(mask),
                                 settings.scale ? Argument{*settings.scale} : Argument{}},
                                {query.dtype(), shape});
}

}  // namespace braze
