#include <algorithm>

#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

Value shape_of(Call& c) {
  const Shape shape = c.tensor(0).shape();
  const auto bound = [&, rank = std::ssize(shape)](const char* name, std::int64_t usual) {
    const std::int64_t given = c.integer(name, usual);
    return std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  Values sizes;
  for (std::int64_t k = bound("start", 0), end = bound("end", INT64_MAX); k < end; ++k)
    sizes.push_back(c.builder.index(shape[k], {1}));
  return sizes.empty() ? c.builder.index(0, {0}) : c.builder.concat(sizes, 0);
}

Value reshape_to(Call& c) {
  const Value x = c.tensor(0);
  const bool allows_zero = c.flag("allowzero");
  Shape shape = c.exprs(1);
  refuse_if(shape.size() > kMostOnnxAxes, "its result has too many axes");
  std::optional<int> open;
  for (int k = 0; k < std::ssize(shape); ++k) {
    if (c.sizes.is_at_most(1, shape[k])) continue;
    const std::int64_t given = c.sizes.fixed(shape[k]);
    demand(given == -1 ? !open : given == 0 && (allows_zero || k < x.rank()),
           "its shape has {} at position {}", given, k);
    if (given == -1) open = k;
    shape[k] = given == -1 ? 1 : (allows_zero ? 0 : x.size(k));
  }
  if (open) {
    const Expr rest = checked_length(numel(shape));
    demand(rest != 0, "its shape has both 0 and -1");
    shape[*open] = exact_div(count(x), rest).value_or(floor_div(count(x), rest));
  }
  return c.reshaped(x, shape);
}

Value flatten_at(Call& c) {
  const Value x = c.tensor(0);
  const std::int64_t given = c.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : checked_axis(given, x.rank());
  return c.reshaped(x, {count(x, axis_range(0, axis)), count(x, axis_range(axis, x.rank()))});
}

Value squeeze(Call& c) {
  Value x = c.tensor(0);
  const Axes axes = checked_axes(c.list("axes", 1), x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (axes.empty() ? !c.sizes.are_equal(x.size(axis), 1) : std::ranges::count(axes, axis) == 0)
      continue;
    c.sizes.require_equal(x.size(axis), 1);
    x = select(x, axis, 0);
  }
  return x;
}

Value unsqueeze_axes(Call& c) {
  Value x = c.tensor(0);
  const Integers given = c.list("axes", 1);
  refuse_if(given.size() > kMostOnnxAxes, "its result has too many axes");
  Axes axes = checked_axes(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) x = unsqueeze(x, axis);
  return x;
}

Value transpose_axes(Call& c) {
  const Value x = c.tensor(0);
  const Axes all = all_axes(x);
  const Axes order = checked_axes(c.list("perm", Integers(all.rbegin(), all.rend())), x.rank());
  demand(order.size() == all.size(), "its perm does not have {} axes", x.rank());
  return permute(x, order);
}

Shape extents(Call& c, int i) {
  const Shape shape = c.exprs(i);
  refuse_if(shape.size() > kMostOnnxAxes, "its result has too many axes");
  for (const Expr& extent : shape) demand(c.sizes.is_at_most(0, extent), "a size is negative");
  return shape;
}

Value tile(Call& c) {
  const Value x = c.tensor(0);
  Shape shape = extents(c, 1);
  demand(std::ssize(shape) == x.rank(), "it needs {} repeats", x.rank());
  for (int k = 0; k < x.rank(); ++k) shape[k] *= x.size(k);
  if (is_empty(shape)) return constant(x, 0.0, shape);
  std::vector<Expr> at = axes_of(shape);
  for (int k = 0; k < x.rank(); ++k) at[k] = shape[k] == x.size(k) ? at[k] : mod(at[k], x.size(k));
  return reindex(x, shape, {at});
}

Value concat(Call& c) {
  const int axis = checked_axis(c.integer("axis"), c.tensor(0).rank());
  Values parts;
  for (int i = 0; i < c.input_count(); ++i) {
    const Value x = c.with_rank(i, c[0].rank());
    const Shape shape = with_extent(c[0].shape(), axis, x.size(axis));
    c.sizes.require_equal(x.shape(), shape);
    parts.push_back(broadcast(x, shape));
  }
  return c.builder.concat(parts, axis);
}

Values split(Call& c) {
  const Value x = c.tensor(0);
  const int axis = checked_axis(c.integer("axis", 0), x.rank());
  const Integers listed = c.list("split");
  Shape lengths = c.has(1) ? c.exprs(1) : Shape(listed.begin(), listed.end());
  const std::int64_t parts = c.positive("num_outputs", c.output_count());
  demand(parts == c.output_count(), "it has {} outputs for {} parts", c.output_count(), parts);
  if (lengths.empty()) {
    const Expr each = exact_div(x.size(axis), parts).value_or(ceil_div(x.size(axis), parts));
    lengths.assign(parts, each);
    lengths.back() = x.size(axis) - each * (parts - 1);
  }
  Values results;
  Expr start = 0;
  for (const Expr& length : lengths) {
    demand(c.sizes.is_at_most(0, length), "a part has a negative length");
    results.push_back(slice(x, axis, start, length));
    start = checked_length(start + length);
  }
  c.sizes.require_equal(start, x.size(axis));
  return results;
}

/// A bound of a slice, counted from the start and clamped.
Expr slice_bound(Sizes& sizes, const Expr& given, const Expr& extent, const Expr& low,
                 const Expr& high) {
  if (given.as_constant() > kMostOnnxElements) return high;
  if (given.as_constant().value_or(0) < -kMostOnnxElements) return low;
  return sizes.larger(sizes.smaller(sizes.is_at_most(0, given) ? given : given + extent, high),
                      low);
}

Value slice_axes(Call& c) {
  const auto bounds = [&](const char* name, int i) {
    const Integers listed = c.list(name);
    return c.has(i) ? c.exprs(i) : Shape(listed.begin(), listed.end());
  };
  Value x = c.tensor(0);
  const Shape starts = bounds("starts", 1), ends = bounds("ends", 2);
  const Axes first = axis_range(0, static_cast<int>(starts.size()));
  const Axes axes = checked_axes(
      c.has(3) || c.has("axes") ? c.list("axes", 3) : Integers(first.begin(), first.end()),
      x.rank());
  const Integers steps = c.has(4) ? c.integers(4) : Integers(axes.size(), 1);
  demand(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
         "its lists differ in length");
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const std::int64_t step = std::clamp(steps[k], -kMostOnnxElements, kMostOnnxElements);
    demand(step != 0, "a step is 0");
    const Expr extent = x.size(axes[k]), last = step > 0 ? extent : extent - 1;
    if (extent == 0) continue;
    const Expr start = slice_bound(c.sizes, starts[k], extent, 0, last);
    // As in ONNX Runtime, these two ends also mean the start of the axis.
    const bool is_open = step < 0 && (ends[k] == INT64_MAX || ends[k] == INT32_MAX);
    const Expr end = is_open ? -1 : slice_bound(c.sizes, ends[k], extent, step > 0 ? 0 : -1, last);
    const Expr length = c.sizes.larger(step > 0 ? end - start : start - end, 0);
    x = c.builder.slice(x, axes[k], start, ceil_div(length, std::abs(step)), step);
  }
  return x;
}

Value pad(Call& c) {
  enum Mode : std::uint8_t { Constant, Reflect, Edge, Wrap };
  const int mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Value x = c.tensor(0);
  const Integers listed = c.list("pads");
  const Shape pads = c.has(1) ? c.exprs(1) : Shape(listed.begin(), listed.end());
  const Axes axes = c.has(3) ? checked_axes(c.integers(3), x.rank()) : all_axes(x);
  demand(pads.size() == 2 * axes.size(), "it needs {} pads", 2 * axes.size());
  const Value fill =
      c.has(2) && count(c[2]) != 0 ? c.scalar(2) : constant(c[0], c.real("value", 0));
  Shape before(x.rank()), after(x.rank());
  for (std::size_t k = 0; k < axes.size(); ++k) {
    before[axes[k]] = pads[k];
    after[axes[k]] = pads[axes.size() + k];
    demand(c.sizes.is_at_most(0, x.size(axes[k]) + pads[k] + pads[axes.size() + k]),
           "it removes more than there is");
  }
  if (mode == Constant) {
    if (const auto known = literal_of(fill)) return padded(x, before, after, *known);
    const Value inside = padded(c.builder.literal(1.0, DType::Bool, x.shape()), before, after);
    return where(inside, padded(c[0], before, after), fill);
  }
  for (const int axis : axes) {
    const Expr front = c.sizes.larger(before[axis], 0), back = c.sizes.larger(after[axis], 0);
    const Expr kept = x.size(axis) + before[axis] - front + after[axis] - back;
    demand(c.sizes.is_at_most(front + back == 0 ? 0 : 1, kept), "it has nothing to pad with");
    x = slice(x, axis, front - before[axis], kept);
    if (front + back == 0) continue;
    const Shape shape = with_extent(x.shape(), axis, front + kept + back);
    const Expr at = Expr::axis(axis, shape[axis]) - front, last = kept - 1;
    Expr source = mode == Wrap ? mod(at, kept) : min(max(at, 0), last);
    if (mode == Reflect && !c.sizes.are_equal(last, 0)) {
      const bool is_once = c.sizes.is_at_most(front, last) && c.sizes.is_at_most(back, last);
      const Expr phase = is_once ? max(at, -at) : mod(at, 2 * last);
      source = min(phase, 2 * last - phase);
    }
    x = reindex(x, shape, {with_extent(axes_of(shape), axis, source)});
  }
  return x;
}

Value depth_to_space(Call& c) {
  const Value x = c.with_rank(0, 4);
  const std::int64_t block = c.positive("blocksize");
  const Expr n = x.size(0), channels = floor_div(x.size(1), block * block), h = x.size(2),
             w = x.size(3);
  const Value spread =
      c.choice("mode", {"DCR", "CRD"}) == 0
          ? permute(c.reshaped(x, {n, block, block, channels, h, w}), {0, 3, 4, 1, 5, 2})
          : permute(c.reshaped(x, {n, channels, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return c.reshaped(spread, {n, channels, h * block, w * block});
}

Value space_to_depth(Call& c) {
  const Value x = c.with_rank(0, 4);
  const std::int64_t block = c.positive("blocksize");
  const Expr h = floor_div(x.size(2), block), w = floor_div(x.size(3), block);
  const Axes order =
      c.choice("mode", {"DCR", "CRD"}) == 0 ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return c.reshaped(permute(c.reshaped(x, {x.size(0), x.size(1), h, block, w, block}), order),
                    {x.size(0), x.size(1) * block * block, h, w});
}

Value triangle(Call& c) {
  const Value x = c[0];
  const int rows = checked_axis(-2, x.rank());
  const Value above = positions(x, rows + 1) - positions(x, rows);
  const Value diagonal = c.has(1) ? c.scalar(1) : constant(above, 0.0);
  return where(c.flag("upper", true) ? above >= diagonal : above <= diagonal, x, 0);
}

Value reverse_sequence(Call& c) {
  const Value x = c.tensor(0);
  const Axes axes = checked_axes({c.integer("batch_axis", 1), c.integer("time_axis", 0)}, x.rank());
  const Value lengths = placed_at(c.reshaped(c[1], {x.size(axes[0])}), axes[0], x.rank());
  c.builder.require((lengths >= 0) & (lengths <= number(lengths, x.size(axes[1]))),
                    ErrorKind::Index, "ReverseSequence: a length is out of range");
  const Value time = positions(x, axes[1]);
  return gather(x, axes[1], where(time < lengths, lengths - 1 - time, time));
}

}  // namespace

Value padded(Value x, const Shape& before, const Shape& after, Scalar fill) {
  Shape shape = x.shape();
  for (int k = 0; k < x.rank(); ++k) shape[k] += before[k] + after[k];
  IndexMap map{axes_of(shape)};
  for (int k = 0; k < x.rank(); ++k) {
    map.indices[k] += -before[k];
    map.conditions.insert(map.conditions.end(), {map.indices[k], x.size(k) - 1 - map.indices[k]});
  }
  return reindex(x, shape, map, fill);
}

Value flipped(Value x, int axis) {
  return x.builder->slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}

Value moved(Value x, int from, int to) {
  Axes order = axes_except(x, from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Lowerings view_ops() {
  return {
      {"Identity", +[](Call& c) { return Items{c.item(0)}; }},
      {"Shape", shape_of},
      {"Size", +[](Call& c) { return c.builder.index(count(c.tensor(0))); }},
      {"Reshape", reshape_to},
      {"Flatten", flatten_at},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze_axes},
      {"Transpose", transpose_axes},
      {"Expand",
       +[](Call& c) {
         return c.expanded(c.tensor(0), c.sizes.common(c.tensor(0).shape(), extents(c, 1)));
       }},
      {"Tile", tile},
      {"Concat", concat},
      {"Split", split},
      {"Slice", slice_axes},
      {"Pad", pad},
      {"DepthToSpace", depth_to_space},
      {"SpaceToDepth", space_to_depth},
      {"Trilu .Trilu", triangle},
      {"ReverseSequence", reverse_sequence},
  };
}

}  // namespace braze::capture::onnx
