#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "graph/ir/builder.h"

namespace braze::graph {

/// Makes graphs that are valid for every symbol from its lower bound to kLargestSymbol. On inputs
/// that are whole numbers up to kLargestInput, floats stay exact in any order of summing.
class RandomGraph {
 public:
  static constexpr std::int64_t kLargestSymbol = 35;
  static constexpr std::int64_t kLargestInput = 9;

  explicit RandomGraph(unsigned seed) : random_(seed) {}

  Graph make() && {
    // Hints far from the real sizes reach the schedules of large tensors.
    for (int k = below(3); k > 0; --k)
      symbols_.push_back(b_.symbol(pick({2, 30, 700, 90000}), below(3)));
    if (below(16) == 0) largest_ = 100000;
    Shape shape;
    for (int k = 1 + below(3); k > 0; --k) shape = with_axis(shape, 0);
    pool_.push_back(input(pick({DType::F32, DType::F32, DType::F32, any_dtype()}), shape));
    for (int k = 1 + below(9); k > 0; --k) {
      const Value x = below(3) == 0 ? any_value() : pool_.back();
      const Value next = x.rank() == 0 ? combine(x, partner(x)) : step(x, below(x.rank()));
      if (elements(next.shape()) <= largest_) pool_.push_back(next);
    }
    for (const Value x : {pool_.back(), any_value()}) {
      b_.output(x, any_strides(x.shape(), 0));
      if (below(2) == 0) break;
    }
    for (const NodeId id : std::vector(b_.graph().inputs)) {
      const auto fits = [&](Value x) { return x.node().type == b_.graph()[id].type; };
      const auto found = std::find_if(pool_.rbegin(), pool_.rend(), fits);
      if (found != pool_.rend() && below(3) == 0) b_.update({&b_, id}, *found);
    }
    return std::move(b_).finish();
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[random_() % options.size()];
  }
  Value any_value() { return pool_[random_() % pool_.size()]; }
  DType any_dtype() {
    return pick({DType::F32, DType::F64, DType::I64, DType::I32, DType::I16, DType::U8});
  }

  [[nodiscard]] std::int64_t elements(const Shape& shape) const {
    return numel(shape).evaluate(std::vector(symbols_.size(), kLargestSymbol));
  }

  Shape with_axis(Shape shape, int axis) {
    Expr extent =
        largest_ > 10000 ? pick({3, 40, 257, 2100}) : pick({1, 2, 3, 4, 6, 7, 8, 16, 17, 33, 70});
    if (!symbols_.empty() && below(2) == 0) extent = symbols_[random_() % symbols_.size()];
    shape.insert(shape.begin() + axis, extent);
    if (elements(shape) > largest_) shape[axis] = 1;
    return shape;
  }

  std::vector<int> any_order(std::size_t rank) {
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (int k = 1; k < std::ssize(order); ++k) std::swap(order[k], order[below(k + 1)]);
    return order;
  }

  Strides any_strides(const Shape& shape, int gap) {
    if (below(2) == 0) return row_major_strides(shape);
    Strides strides(shape.size());
    Expr stride = 1;
    for (const int axis : any_order(shape.size())) {
      strides[axis] = stride;
      stride *= shape[axis] + gap;
    }
    return strides;
  }

  Value input(DType dtype, const Shape& shape) {
    return b_.input({dtype, shape}, any_strides(shape, below(2)), b_.graph().nodes.size() % 3 == 0);
  }

  Value small(Value x) { return b_.pointwise(Op::Fmod, {x, b_.literal(61.0, x.dtype())}); }
  /// Keeps a float that may have grown below 61.
  Value bounded(Value x) {
    if (!is_float(x.dtype())) return x;
    if (below(2) == 0) return small(x);
    const Value low = b_.pointwise(Op::Minimum, {x, b_.literal(60.0, x.dtype())});
    return b_.pointwise(Op::Maximum, {low, b_.literal(-60.0, x.dtype())});
  }

  Value cast(Value x, DType dtype) {
    if (x.dtype() == dtype) return x;
    if (is_float(x.dtype()) && dtype == DType::U8) x = b_.cast(x, DType::I32);
    return b_.cast(is_float(dtype) && !is_float(x.dtype()) ? small(x) : x, dtype);
  }

  /// A value that broadcasts to x.
  Value partner(Value x) {
    Shape shape = x.shape();
    for (int tries = 0; tries < 3; ++tries) {
      if (const Value other = any_value(); other.shape() == shape) return cast(other, x.dtype());
    }
    for (Expr& extent : shape) extent = below(3) == 0 ? 1 : extent;
    return input(x.dtype(), shape);
  }

  Value combine(Value x, Value y) {
    if (below(6) == 0)
      return b_.pointwise(Op::Where, {b_.pointwise(Op::Lt, {x, y}), partner(x), y});
    if (below(3) == 0) return b_.pointwise(pick({Op::Maximum, Op::Minimum}), {x, y});
    return bounded(b_.pointwise(pick({Op::Add, Op::Sub, Op::Mul}), {x, y}));
  }

  Value reduce(Value x, int axis, bool keep_axes) {
    std::vector axes{axis};
    for (int k = 0; k < x.rank(); ++k) {
      if (k != axis && below(3) == 0) axes.push_back(k);
    }
    const Op op =
        pick({Op::Add, Op::Add, Op::Maximum, is_float(x.dtype()) ? Op::Minimum : Op::Xor});
    const Value result = b_.reduce(op, x, axes, keep_axes);
    if (op == Op::Add || !is_float(x.dtype())) return bounded(result);
    // The extreme of no elements is infinite.
    const bool greatest = op == Op::Maximum;
    return b_.pointwise(op, {result, b_.literal(greatest ? -60.0 : 60.0, x.dtype())});
  }

  Value view(Value x, int axis) {
    Shape shape = x.shape();
    const Expr extent = shape[axis];
    std::vector<Expr> at = axes_of(shape);
    switch (below(7)) {
      case 0:
        return b_.slice(x, axis, 0, ceil_div(extent, 2), 2);
      case 1:
        return b_.slice(x, axis, min(extent, 1), max(extent - 1, 0));
      case 2:
        at[axis] = extent - 1 - at[axis];
        return b_.reindex(x, shape, {at});
      case 3:
        at[axis] = mod(at[axis] + 2, max(extent, 1));
        return b_.reindex(x, shape, {at});
      case 4:
        std::swap(shape[axis], shape.back());
        return b_.reshape(x, shape);
      case 5:
        if (axis == 0) return b_.broadcast(x, with_axis(shape, 0));
        shape[axis - 1] *= extent;
        shape.erase(shape.begin() + axis);
        return b_.reshape(x, shape);
      default:
        return b_.permute(x, any_order(shape.size()));
    }
  }

  Value pad(Value x, int axis) {
    Shape shape = x.shape();
    const int before = below(4);
    shape[axis] += before + below(4);
    std::vector<Expr> at = axes_of(shape);
    at[axis] += -before;
    return b_.reindex(x, shape, {at, {at[axis], x.size(axis) - 1 - at[axis]}}, {}, 7.0);
  }

  Value concat(Value x, int axis) {
    std::vector parts{x};
    for (int k = pick({1, 1, 2, 5}); k > 0; --k) {
      Shape shape = x.shape();
      shape[axis] = 1 + below(9);
      parts.push_back(below(2) == 0 ? input(x.dtype(), shape) : combine(x, partner(x)));
    }
    return b_.concat(parts, axis);
  }

  Value gather_or_scatter(Value x, int axis) {
    Shape shape = x.shape();
    shape[axis] = pick({1, 5, 19});
    Shape index_shape = shape;
    for (Expr& extent : index_shape) extent = below(2) == 0 ? 1 : extent;
    std::vector<Expr> at = axes_of(shape);
    at[axis] = index_operand(0, x.size(axis));
    const Value index = input(DType::I64, index_shape);
    const Value gathered = b_.reindex(x, shape, {at}, {index});
    if (below(2) == 0) return gathered;
    const Value update =
        below(2) == 0 ? combine(gathered, partner(gathered)) : input(x.dtype(), shape);
    if (below(2) == 0) return b_.scatter(x, update, {at}, {index});
    return bounded(b_.scatter(x, update, {at}, {index}, Op::Add));
  }

  /// Moves a part of x one place along the axis, as `x[1:] = f(x[:-1])` does.
  Value shift_in_place(Value x, int axis) {
    const Value part = b_.slice(x, axis, 0, max(x.size(axis) - 1, 0));
    std::vector<Expr> at = axes_of(part.shape());
    at[axis] += 1;
    return b_.scatter(x, below(2) == 0 ? part : combine(part, partner(part)), {at});
  }

  Value step(Value x, int axis) {
    switch (below(16)) {
      case 0:
        return reduce(x, axis, false);
      case 1:
      case 2:
        return combine(x, reduce(x, axis, true));
      case 3:
        return bounded(b_.scan(pick({Op::Add, Op::Maximum}), x, axis));
      case 4:
        return pad(x, axis);
      case 5:
        return concat(x, axis);
      case 6:
        return gather_or_scatter(x, axis);
      case 7:
        return shift_in_place(x, axis);
      case 8:
        return cast(x, any_dtype());
      case 9:
        return combine(x, cast(b_.index(axes_of(x.shape())[axis] * 3 - 4, x.shape()), x.dtype()));
      case 10:
        if (x.rank() < 2 || elements({x.size(-1)}) > 5000) return view(x, axis);
        return bounded(b_.matmul(x, input(x.dtype(), {x.size(-1), pick({1, 5})})));
      case 11:
        return combine(x, partner(x));
      default:
        return view(x, axis);
    }
  }

  std::mt19937 random_;
  Builder b_;
  std::vector<Expr> symbols_;
  std::vector<Value> pool_;
  std::int64_t largest_ = 3000;
};

}  // namespace braze::graph
