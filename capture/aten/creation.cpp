#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

template <int argument>
Value full(Call& c) {
  return broadcast(c.fitting(argument), c.shape());
}

/// `start` and `step` are positions of arguments, or -1 for the usual 0 and 1.
template <int start, int step>
Value arange(Call& c) {
  const Expr length = c.shape()[0];
  if ((start < 0 || c.is_int(start)) && (step < 0 || c.is_int(step))) {
    const Expr first = start < 0 ? Expr(0) : c.expr(start);
    const Expr stride = step < 0 ? Expr(1) : c.expr(step);
    return c.builder().index(first + stride * Expr::axis(0, length), {length});
  }
  const DType dtype = is_half(c.dtype())    ? DType::F32
                      : is_float(c.dtype()) ? DType::F64
                                            : DType::I64;
  const Value position = cast(iota(c.builder(), length), dtype);
  return c.as(start, dtype) + (step < 0 ? position : position * c.as(step, dtype));
}

/// Counts from the nearer end, so that both ends are exact.
Value evenly_spaced(Value start, Value end, const Expr& steps) {
  if (steps == 1) return start;
  const Value i = iota(*start.builder, steps);
  const Value step = (end - start) / number(start, max(steps - 1, 1));
  return where(i < number(i, max(floor_div(steps, 2), 1)), start + step * cast(i, start.dtype()),
               end - step * cast(number(i, steps - 1) - i, start.dtype()));
}

Value linspace(Call& c) {
  const DType dtype = is_float(c.dtype()) ? compute_dtype(c.dtype()) : DType::F64;
  return evenly_spaced(cast(c[0], dtype), cast(c[1], dtype), c.shape()[0]);
}

Value logspace(Call& c) {
  refuse_if(!is_float(c.dtype()), "truncation would magnify a rounding error");
  const Value exponents =
      evenly_spaced(cast(c[0], DType::F64), cast(c[1], DType::F64), c.shape()[0]);
  return apply(Op::Pow, {c.as(3, DType::F64), exponents});
}

Value eye(Call& c) {
  const std::vector<Expr> at = axes_of(c.shape());
  return eq(c.builder().index(at[0] - at[1], c.shape()), 0);
}

}  // namespace

Lowerings creation_ops() {
  return {
      {"clone _to_copy _lazy_clone prims.convert_element_type",
       [](Call& c) { return c.as(0, c.dtype()); }},  // vmap passes numbers too.
      {"copy", [](Call& c) { return broadcast(c.as(1, c.dtype()), c.shape()); }},
      {"zeros zeros_like new_zeros zero _efficientzerotensor empty.memory_format empty_like "
       "empty_strided empty_permuted new_empty new_empty_strided",
       [](Call& c) { return c.filled(0); }},
      {"ones ones_like new_ones", [](Call& c) { return c.filled(1); }},
      // Unlike the others, it lets a half overflow to infinity.
      {"scalar_tensor", [](Call& c) { return is_half(c.dtype()) ? c[0] : c.fitting(0); }},
      {"full full_like fill.Scalar fill.Tensor", full<1>},
      {"new_full", full<2>},
      {"arange", arange<-1, -1>},
      {"arange.start", arange<0, -1>},
      {"arange.start_step", arange<0, 2>},
      {"prims.iota", arange<1, 2>},
      {"linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor", linspace},
      {"logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor", logspace},
      {"eye eye.m", eye},
  };
}

}  // namespace braze::capture::aten
