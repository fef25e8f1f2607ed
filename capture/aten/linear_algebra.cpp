#include <cmath>

#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

/// The matmul of arguments `first` and `first + 1`, either of which may be a vector.
Value matmul(Call& c, int first) {
  const DType dtype = c.tensor(first).dtype();
  refuse_if(dtype != c.tensor(first + 1).dtype(), "the dtypes differ");
  refuse_if(dtype == DType::Bool, "it does not take bool");
  const Value a = c[first];
  const Value b = c[first + 1];
  if (a.rank() == 1) return total(a * b);
  if (b.rank() == 1) return select(c.builder().matmul(a, unsqueeze(b, 1)), 1, 0);
  return c.builder().matmul(a, b);
}

/// alpha * matmul + beta * argument 0. A beta of 0 hides even a NaN there.
Value accumulate(Call& c, Value product) {
  refuse_if(c.tensor(0).dtype() != c.tensor(1).dtype(), "the dtypes differ");
  const Value beta = c.unrounded(3);
  product = product * c.unrounded(4);
  if (is_literal(beta, 0)) return product;
  return product + (c.is_constant(3) ? c[0] * beta : where(eq(beta, 0), 0, c[0] * beta));
}

Value add_matmul(Call& c) { return accumulate(c, matmul(c, 1)); }

Value grouped_matmul(Call& c) {
  refuse_if(c.tensor(0).rank() != 2 || c.tensor(1).rank() != 3 || !c.has(2) || c.has(3),
            "only rows in runs, times a matrix for each, have a kernel");
  refuse_if(c.tensor(0).dtype() != c.tensor(1).dtype() || c.wide(0).dtype() != DType::F32,
            "it takes equal floats of at most 32 bits");
  refuse_if(!provably_le(1, c.tensor(1).size(1)) || is_empty(c.tensor(1).shape()),
            "it may be empty");
  return c.builder().add(node::GroupedMatmul{}, {c.wide(0), c.wide(1), c.as(2, DType::I32)},
                         {DType::F32, c.shape()});
}

/// The norm of each difference along the last axis.
Value distance(Value differences, double order) {
  const Axes last{differences.rank() - 1};
  const Value gaps = abs(differences);
  if (order == 0) return sum(cast(ne(gaps, 0), gaps.dtype()), last);
  if (std::isinf(order)) return at_least(reduce(Op::Maximum, gaps, last), 0);
  return power(sum(power(gaps, order), last), 1 / order);
}

Value cross_distances(Value a, Value b, double order) {
  return distance(unsqueeze(a, a.rank() - 1) - unsqueeze(b, b.rank() - 2), order);
}

Value euclidean_distances(Call& c) {
  const auto squares = [](Value x) { return sum(square(x), {x.rank() - 1}); };
  const Value cross = c.builder().matmul(c[0], transposed(c[1]));
  return sqrt(at_least(squares(c[0]) - 2 * cross + transposed(squares(c[1])), 0));
}

/// The distances above the diagonal, row by row.
Value pair_distances(Call& c) {
  const Value x = c[0];
  const Value pair = iota(c.builder(), c.shape()[0]);
  // Counted from the end, the rows hold 1, 2, 3... pairs.
  const Value from_end = cast(number(pair, c.shape()[0] - 1) - pair, DType::F64);
  const Value rows_below = floor((sqrt(8 * from_end + 1) - 1) / 2);
  const Value last = number(from_end, x.size(0) - 1);
  const Value column = last - (from_end - rows_below * (rows_below + 1) / 2);
  return distance(index_select(x, 0, last - 1 - rows_below) - index_select(x, 0, column),
                  c.real(1));
}

}  // namespace

Lowerings linear_algebra_ops() {
  return {
      {"mm mm.dtype bmm bmm.dtype mv dot vdot", [](Call& c) { return matmul(c, 0); }},
      {"_int_mm", [](Call& c) { return c.builder().matmul(c.tensor(0), c.tensor(1), true); }},
      {"_grouped_mm transformers.grouped_mm_fallback", grouped_matmul},
      {"addmm baddbmm addmv", add_matmul},
      {"addbmm", [](Call& c) { return accumulate(c, sum(matmul(c, 1), {0})); }},
      {"_addmm_activation",
       [](Call& c) { return matmul_activation(add_matmul(c), c.flag(5), c.on_gpu()); }},
      {"_cdist_forward", [](Call& c) { return cross_distances(c[0], c[1], c.real(2)); }},
      {"_euclidean_dist", euclidean_distances},
      {"_pdist_forward", pair_distances},
  };
}

}  // namespace braze::capture::aten
