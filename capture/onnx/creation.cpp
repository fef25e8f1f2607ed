#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

template <class Number>
OnnxTensor tensor_of(OnnxType type, const auto& given, bool is_list) {
  const auto numbers = std::make_shared<const std::vector<Number>>(given.begin(), given.end());
  return {type,
          is_list ? Integers{std::ssize(given)} : Integers{},
          {reinterpret_cast<const char*>(numbers->data()), numbers->size() * sizeof(Number)},
          numbers};
}

OnnxTensor value_of(Call& c) {
  if (c.has("value_int"))
    return tensor_of<std::int64_t>(OnnxType::I64, std::vector{c.integer("value_int")}, false);
  if (c.has("value_ints"))
    return tensor_of<std::int64_t>(OnnxType::I64, c.list("value_ints"), true);
  if (c.has("value_float"))
    return tensor_of<float>(OnnxType::F32, std::vector{c.real("value_float")}, false);
  if (c.has("value_floats"))
    return tensor_of<float>(OnnxType::F32, c.attribute<std::vector<double>>("value_floats"), true);
  refuse_if(!c.has("value"), "it holds text or a sparse tensor");
  return c.attribute<OnnxTensor>("value");
}

Items constant_tensor(Call& c) {
  const OnnxTensor tensor = value_of(c);
  Item item = c.scope.import.weight(tensor);
  item.has_4_bits = bits_of(tensor.type) == 4;
  return {item};
}

Shape checked_shape(Call& c, Shape shape) {
  for (const Expr& extent : shape) demand(c.sizes.is_at_most(0, extent), "a size is negative");
  refuse_if(shape.size() > kMostOnnxAxes, "its result has too many axes");
  return shape;
}

Items constant_of_shape(Call& c) {
  const Value value = c.has("value") ? c.scope.adopt(constant_tensor(c)[0].exact())
                                     : c.builder.literal(0.0, DType::F32);
  return {broadcast(c.reshaped(value, {}), checked_shape(c, c.exprs(0)))};
}

Value range(Call& c) {
  c.ignore({"stash_type"});
  const Value start = c.scalar(0), delta = c.scalar(2);
  Expr length;
  if (is_float(start.dtype())) {
    length = c.exprs(apply(Op::Ceil, {(c.scalar(1) - start) / delta}))[0];
  } else {
    const std::int64_t step = c.integers(2)[0];
    demand(step != 0 && step != INT64_MIN, "its step is {}", step);
    const Value distance = cast(c.scalar(1), DType::I64) - cast(start, DType::I64);
    length = ceil_div(c.exprs(step > 0 ? distance : -distance)[0], std::abs(step));
  }
  return start + cast(iota(c.builder, c.sizes.larger(length, 0)), start.dtype()) * delta;
}

Items eye_like(Call& c) {
  const Value x = c.with_rank(0, 2);
  return {
      cast(eq(positions(x, 1) - positions(x, 0), c.integer("k", 0)), c.dtype("dtype", c.dtype(0)))};
}

Items one_hot(Call& c) {
  const int axis = checked_axis(c.integer("axis", -1), c[0].rank() + 1);
  const Value index = unsqueeze(cast(c[0], DType::I64), axis), values = c.reshaped(c[2], {2});
  const Expr depth = checked_shape(c, {c.expr(1)})[0];
  const Value classes = placed_at(iota(c.builder, depth), axis, index.rank());
  const Value is_hot = eq(where(index < 0, index + number(index, depth), index), classes);
  return {{where(is_hot, select(values, 0, 1), select(values, 0, 0)), c.dtype(2)}};
}

Items random(Call& c) {
  refuse_if(c.has("seed"), "it has a seed, but braze's random streams are its own");
  const bool is_like = c.node.op.ends_with("Like");
  const Integers listed = c.list("shape");
  const Shape shape =
      is_like ? c.tensor(0).shape() : checked_shape(c, {listed.begin(), listed.end()});
  const DType dtype = c.dtype("dtype", is_like ? c.dtype(0) : DType::F32);
  if (c.node.op.starts_with("RandomNormal"))
    return {{widen(c.aten("randn.default", {}, {dtype, shape})) * c.real("scale", 1) +
                 c.real("mean", 0),
             dtype}};
  const double low = c.real("low", 0);
  return {
      {widen(c.aten("rand.default", {}, {dtype, shape})) * (c.real("high", 1) - low) + low, dtype}};
}

}  // namespace

Lowerings creation_ops() {
  return {
      {"Constant", constant_tensor},
      {"ConstantOfShape", constant_of_shape},
      {"Range", range},
      {"EyeLike", eye_like},
      {"OneHot", one_hot},
      {"RandomNormal RandomNormalLike RandomUniform RandomUniformLike", random},
  };
}

}  // namespace braze::capture::onnx
