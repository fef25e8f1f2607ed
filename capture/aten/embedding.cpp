#include <cmath>

#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

enum class BagMode : std::uint8_t { Sum, Mean, Max };

Value embedding(Call& c) {
  const Value table = c.tensor(0);
  return index_select(table, 0, c.checked_index(c.tensor(1), table.size(0), ErrorKind::Index));
}

/// The sum of the `values` whose entry of `groups` is g, for each g below `extent`.
Value sum_by(Value groups, Value values, const Expr& extent) {
  const Value zeros = constant(values, 0.0, with_extent(values.shape(), 0, extent));
  return scatter(zeros, 0, placed_at(groups, 0, values.rank()), values, Op::Add);
}

Value embedding_backward(Call& c) {
  const Value index = flatten(c.as(1, DType::I64));
  Value rows = reshape(c[0], {index.size(0), c.shape()[1]});
  if (c.flag(4)) {
    const Value uses = sum_by(index, constant(rows, 1.0, index.shape()), c.shape()[0]);
    rows = rows / unsqueeze(gather(uses, 0, index), 1);
  }
  if (!provably_lt(c.expr(3), 0))
    rows = where(unsqueeze(eq(index, c.as(3, DType::I64)), 1), 0, rows);
  return sum_by(index, rows, c.shape()[0]);
}

/// Scales down the rows that are looked up and whose norm is too large.
Value embedding_renorm(Call& c) {
  const Value table = c[0];
  refuse_if(!std::isfinite(c.real(3)) || c.real(3) <= 0, "the norm's order is unusual");
  const Value index = c.wrapped_index(flatten(c.tensor(1)), table.size(0), ErrorKind::Index);
  const Value uses = sum_by(index, constant(index, 1.0, index.shape()), table.size(0));
  const Value norm = c.rounded(power(sum(power(abs(table), c.real(3)), {1}), 1 / c.real(3)));
  const Value limit = c.unrounded(2);
  return where((unsqueeze(uses, 1) > 0) & (norm > limit), table * (limit / (norm + 1e-7)), table);
}

/// How a flat list of entries falls into bags.
class Bags {
 public:
  Bags(Call& c, Value offsets, const Expr& entries, const Expr& bags) : bags_(bags) {
    const auto* formula = offsets.node().as<node::Index>();
    const auto size = exact_div(entries, bags);
    if (formula != nullptr && size && formula->value == *size * Expr::axis(0, offsets.size(0))) {
      size_ = size;
      bag_of_ = c.builder().index(floor_div(Expr::axis(0, entries), max(*size, 1)), {entries});
      // The library step keeps more of a row in registers than a generated reduction does.
      if (!c.on_gpu() && c.builder().hint(c[0].size(1)) > kWideRow)
        bounds_ = c.builder().index(*size * Expr::axis(0, bags + 1), {bags + 1});
      return;
    }
    offsets = c.checked_index(offsets, entries + 1, ErrorKind::Runtime);
    c.require(eq(select(offsets, 0, 0), 0), ErrorKind::Runtime, "offsets[0] has to be 0");
    const Expr gaps = offsets.size(0) - 1;
    c.require(slice(offsets, 0, 0, gaps) <= slice(offsets, 0, 1, gaps), ErrorKind::Runtime,
              "offsets must not decrease");
    const Value starts = sum_by(offsets, constant(offsets, 1.0, offsets.shape()), entries + 1);
    bag_of_ = slice(c.builder().scan(Op::Add, starts, 0), 0, 0, entries) - 1;
    const Value ended = c.builder().concat({offsets, c.builder().index(entries, {1})}, 0);
    bounds_ = slice(ended, 0, 0, bags + 1);
  }

  [[nodiscard]] Value bag_of() const { return bag_of_; }
  /// Where each bag starts and the last ends, unless a reduction serves better.
  [[nodiscard]] std::optional<Value> bounds() const { return bounds_; }

  /// Combines the rows of each bag.
  [[nodiscard]] Value combine(Op op, Value rows) const {
    if (size_) {
      return rows.builder->reduce(op, reshape(rows, {bags_, *size_, rows.size(1)}), {1});
    }
    // One more bag takes the entries after the last offset.
    const Value start = constant(rows, *identity(op, rows.dtype()), {bags_ + 1, rows.size(1)});
    return slice(scatter(start, 0, unsqueeze(bag_of_, 1), rows, op), 0, 0, bags_);
  }

 private:
  static constexpr std::int64_t kWideRow = 64;

  Expr bags_;
  std::optional<Expr> size_;  ///< Of every bag, if the offsets are evenly spaced.
  Value bag_of_;
  std::optional<Value> bounds_;
};

/// A per-bag or per-entry result, cut or padded to the length that eager promises.
Value resized(Call& c, int result, Value x) {
  if (c.shape(result).size() != 1) return c.filled(0, result);
  const Expr position = Expr::axis(0, c.shape(result)[0]);
  return reindex(flatten(x), c.shape(result), {{position}, {count(x) - 1 - position}});
}

Values embedding_bag(Call& c) {
  refuse_if(c.tensor(1).rank() != 1 || is_empty(c.tensor(1).shape()) || is_empty(c.shape()),
            "the indices are not a list with entries");
  const auto mode = static_cast<BagMode>(c.integer(4));
  const Value index = c.checked_index(c.tensor(1), c[0].size(0), ErrorKind::Runtime);
  const Bags bags(c, c.tensor(2), index.size(0), c.shape()[0]);
  const Value counted = provably_lt(c.expr(8), 0)
                            ? c.builder().literal(std::int64_t{1}, DType::Bool, {index.size(0), 1})
                            : unsqueeze(ne(index, c.as(8, DType::I64)), 1);
  const Expr bag_count = c.shape()[0];
  const auto bounds = provably_lt(c.expr(8), 0) ? bags.bounds() : std::nullopt;
  const Value sizes =
      bounds ? unsqueeze(slice(*bounds, 0, 1, bag_count) - slice(*bounds, 0, 0, bag_count), 1)
             : bags.combine(Op::Add, cast(counted, DType::I64));
  Value rows = index_select(c[0], 0, index);
  if (c.has(6)) rows = rows * unsqueeze(c[6], 1);

  const Value bag_of = resized(c, 1, bags.bag_of());
  if (mode == BagMode::Max) {
    const Value best = bags.combine(Op::Maximum, where(counted, rows, -kInfinity));
    const Value wins = counted & (eq(rows, index_select(best, 0, bags.bag_of())) | is_nan(rows));
    const Value first =
        bags.combine(Op::Minimum, where(wins, positions(rows, 0), highest(DType::I64)));
    return {where(sizes > 0, best, 0), bag_of, resized(c, 2, sizes),
            where(sizes > 0, index_select(index, 0, first), c.on_gpu() ? -1 : 0)};
  }
  Value sums = bags.combine(Op::Add, where(counted, rows, 0));
  if (bounds && c.tensor(0).dtype() == DType::F32) {
    Values inputs{c[0], index, *bounds};
    if (c.has(6)) inputs.push_back(c[6]);
    sums = c.builder().add(node::EmbeddingBag{}, inputs, sums.node().type);
  }
  if (mode == BagMode::Sum) {
    return {sums, bag_of, c.on_gpu() ? resized(c, 2, sizes) : c.filled(0, 2), c.filled(0, 3)};
  }
  return {sums / cast(maximum(sizes, 1), sums.dtype()), bag_of, resized(c, 2, sizes),
          resized(c, 3, sizes)};
}

Value embedding_bag_backward(Call& c) {
  refuse_if(c.flag(7) || c.flag(9), "the gradient is sparse or scaled by frequency");
  refuse_if(is_empty(c.tensor(1).shape()) || is_empty(c[0].shape()), "there are no entries");
  const auto mode = static_cast<BagMode>(c.integer(8));
  const Value gradient = c[0];
  const Expr bag_count = gradient.size(0);
  const Value sizes = unsqueeze(slice(c.as(4, DType::I64), 0, 0, bag_count), 1);
  if (mode == BagMode::Max) {
    return scatter(widen(c.filled(0)), 0, c.tensor(5), where(sizes > 0, gradient, 0), Op::Add);
  }
  const Value index = c.as(1, DType::I64);
  const Value bag_of = Bags(c, c.tensor(2), index.size(0), bag_count).bag_of();
  Value rows = index_select(
      mode == BagMode::Mean ? gradient / cast(maximum(sizes, 1), gradient.dtype()) : gradient, 0,
      bag_of);
  if (c.has(10)) rows = rows * unsqueeze(c[10], 1);
  const Value counted = ne(index, c.as(11, DType::I64)) & (bag_of < number(bag_of, bag_count));
  return sum_by(index, where(unsqueeze(counted, 1), rows, 0), c.shape()[0]);
}

}  // namespace

Lowerings embedding_ops() {
  return {
      {"embedding", embedding},
      {"embedding_renorm", embedding_renorm},
      {"embedding_dense_backward", embedding_backward},
      {"_embedding_bag _embedding_bag_forward_only", embedding_bag},
      {"_embedding_bag_backward", embedding_bag_backward},
  };
}

}  // namespace braze::capture::aten
