#include <cmath>
#include <numbers>

#include "capture/aten/lowering.h"
#include "support/dropout.h"

namespace braze::capture::aten {
namespace {

int significant_bits(DType dtype) {
  refuse_if(!is_float(dtype), "it takes only floats");
  return dtype == DType::F64 ? 53 : dtype == DType::F32 ? 24 : dtype == DType::F16 ? 11 : 8;
}

/// A number in [0, 1) that `dtype` holds exactly, from the low end of `bits`.
Value fraction(Value bits, DType dtype) {
  const int width = significant_bits(dtype);
  const Value whole = bits & ((std::int64_t{1} << width) - 1);
  return cast(dtype == DType::F64 ? whole : cast(whole, DType::I32), compute_dtype(dtype)) *
         std::ldexp(1.0, -width);
}

Value uniform(Call& c, DType dtype) { return fraction(c.random_bits(c.shape()), dtype); }

/// The Box-Muller transform.
Value normal(Call& c) {
  const DType dtype = compute_dtype(c.dtype());
  const Value bits = c.random_bits(c.shape());
  const Value more =
      dtype == DType::F64 ? c.random_bits(c.shape()) : apply(Op::ShiftRight, {bits, 32});
  return sqrt(-2 * log(1 - fraction(bits, dtype))) *
         apply(Op::Cos, {2 * std::numbers::pi * fraction(more, dtype)});
}

template <int mean>
Value shifted_normal(Call& c) {
  const Value deviation = c.unrounded(mean + 1);
  c.require(deviation >= 0, ErrorKind::Runtime, "normal expects std >= 0.0");
  return normal(c) * deviation + c.unrounded(mean);
}

Value uniform_between(Call& c) {
  const Value low = c[1];
  const Value high = c[2];
  c.require(low <= high, ErrorKind::Runtime, "uniform_ expects to return a [from, to) range");
  const Value x = c.rounded(uniform(c, c.dtype()) * (high - low) + low);
  return where(x < high, x, low);
}

/// True with this probability.
Value bernoulli(Call& c, Value probability) {
  c.require((probability >= 0) & (probability <= 1), ErrorKind::Runtime,
            "a probability has to be between 0 and 1");
  return uniform(c, probability.dtype()) < probability;
}

Values native_dropout(Call& c) {
  if (c.has(2) && !c.flag(2)) return {c.tensor(0), c.filled(1, 1)};
  const Value keep = 1 - c.as(1, DType::F64);
  const Value mask = bernoulli(c, cast(keep, c[0].dtype()));
  const Value scale = cast(where(eq(keep, 0), 0, 1 / keep), c[0].dtype());
  return {c[0] * cast(mask, scale.dtype()) * scale, mask};
}

/// The seeds have an extent of 1 along the axes of a row, which are the last ones.
Value dropout_mask(Call& c) {
  const Shape& shape = c.shape();
  const int first = static_cast<int>(c.integer(2));
  const Shape row = part(shape, first, c.rank());
  const Expr position =
      linear_offset(part(axes_of(shape), first, c.rank()), row_major_strides(row));
  refuse_if(!(c.real(3) >= 0 && c.real(3) < 1), "the chance is out of range");
  Value bits = cast(c.tensor(0), DType::U32) +
               cast(c.builder().index(position, shape), DType::U32) * dropout::kStep;
  for (const auto [shift, factor] : dropout::kRounds)
    bits = apply(Op::Xor, {bits, apply(Op::ShiftRight, {bits, shift})}) * factor;
  return bits >= dropout::threshold(c.real(3));
}

/// `low` and `high` are positions of arguments; a `low` of -1 means 0.
template <int low, int high>
Value integers(Call& c) {
  const Value end = c.as(high, DType::I64);
  const Value start = low < 0 ? constant(end, 0.0) : c.as(low, DType::I64);
  c.require(start < end, ErrorKind::Runtime, "random_ expects 'from' to be less than 'to'");
  if (!is_float(c.dtype())) {
    const auto fits = [&](Value x) { return eq(cast(cast(x, c.dtype()), DType::I64), x); };
    c.require(fits(start) & fits(end - 1), ErrorKind::Runtime,
              "the range is out of bounds for the dtype");
  }
  const Value offset = apply(
      Op::Remainder, {cast(c.random_bits(c.shape()), DType::U64), cast(end - start, DType::U64)});
  return start + cast(offset, DType::I64);
}

Value exponential(Call& c) {
  c.require(c.unrounded(1) > 0, ErrorKind::Runtime, "exponential_ expects lambda > 0.0");
  // Never 0, which samplers divide by.
  const Value fractions = at_least(uniform(c, compute_dtype(c.dtype())), 0x1p-54);
  return -log(fractions) / c.unrounded(1);
}

Value geometric(Call& c) {
  const Value chance = c.as(1, DType::F64);
  c.require((chance > 0) & (chance < 1), ErrorKind::Runtime,
            "geometric_ expects p to be in (0, 1)");
  return floor(log1p(-uniform(c, DType::F64)) / log1p(-chance)) + 1;
}

}  // namespace

Lowerings random_ops() {
  return {
      {"rand rand.generator rand_like rand_like.generator",
       [](Call& c) { return uniform(c, c.dtype()); }},
      {"uniform", uniform_between},
      {"randn randn.generator randn_like randn_like.generator", normal},
      {"normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float",
       shifted_normal<0>},
      {"normal_functional", shifted_normal<1>},
      {"exponential", exponential},
      {"geometric", geometric},
      {"randint randint.generator", integers<-1, 0>},
      {"randint.low randint.low_generator", integers<0, 1>},
      {"randint_like random.to", integers<-1, 1>},
      {"randint_like.low_dtype random.from", integers<1, 2>},
      {"randperm randperm.generator",
       [](Call& c) {
         return c.builder().arg_sort(c.random_bits(c.shape()), 0, c.shape()[0], false);
       }},
      {"bernoulli", [](Call& c) { return bernoulli(c, c.wide(0)); }},
      {"bernoulli.p", [](Call& c) { return bernoulli(c, c.as(1, DType::F32)); }},
      {"bernoulli.Tensor", [](Call& c) { return bernoulli(c, c.wide(1)); }},
      {"native_dropout", native_dropout},
      {"braze.dropout_mask", dropout_mask},
      {"native_dropout_backward _masked_scale",
       [](Call& c) { return c[0] * c[1] * c.unrounded(2); }},
  };
}

}  // namespace braze::capture::aten
