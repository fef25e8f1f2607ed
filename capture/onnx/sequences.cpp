#include "capture/onnx/formulas.h"

// A sequence exists only while compiling, as the list of its tensors.

namespace braze::capture::onnx {
namespace {

constexpr std::int64_t kLongestSequence = 4096;

Items elements(Call& c) {
  demand(c.item(0).is_sequence, "its first input is no sequence");
  return c.item(0).sequence;
}

Items sequence_of(Items items) {
  refuse_if(std::ssize(items) > kLongestSequence, "its sequence is too long");
  for (const Item& each : items) demand(!each.is_sequence, "a sequence holds only tensors");
  return {Item(std::move(items))};
}

/// Input `i`, or else the last of `count` positions.
int position(Call& c, int i, std::size_t count) {
  const std::int64_t given = c.has(i) ? c.sizes.fixed(c.expr(i)) : -1,
                     length = std::ssize(elements(c));
  const std::int64_t at =
      given < 0 ? given + (c.has(i) ? length : static_cast<std::int64_t>(count)) : given;
  if (at < 0 || std::cmp_greater_equal(at, count))
    fail(ErrorKind::Index, "its position is out of range");
  return static_cast<int>(at);
}

Items insert(Call& c) {
  Items items = elements(c);
  items.insert(items.begin() + position(c, 2, items.size() + 1), c.item(1));
  return sequence_of(std::move(items));
}

Items erase(Call& c) {
  Items items = elements(c);
  items.erase(items.begin() + position(c, 1, items.size()));
  return sequence_of(std::move(items));
}

Items split(Call& c) {
  const Value x = c.tensor(0);
  const int axis = checked_axis(c.integer("axis", 0), x.rank());
  const bool drops_axis = !c.flag("keepdims", true) && !c.has(1);
  Shape lengths = c.has(1) ? c.exprs(1) : Shape{1};
  if (!c.has(1) || c[1].rank() == 0) {
    const Expr each = lengths[0];
    demand(c.sizes.is_at_most(1, each), "its parts are empty");
    const std::int64_t parts = c.sizes.fixed(ceil_div(x.size(axis), each));
    refuse_if(parts > kLongestSequence, "its sequence is too long");
    lengths.assign(parts, each);
    if (parts > 0) lengths.back() = x.size(axis) - each * (parts - 1);
  }
  Items items;
  Expr start = 0;
  for (const Expr& length : lengths) {
    demand(c.sizes.is_at_most(0, length), "a part has a negative length");
    items.emplace_back(drops_axis ? select(x, axis, start) : slice(x, axis, start, length),
                       c.dtype(0));
    start = checked_length(start + length);
  }
  c.sizes.require_equal(start, x.size(axis));
  return sequence_of(std::move(items));
}

Items concat(Call& c) {
  const Items items = elements(c);
  demand(!items.empty(), "its sequence is empty");
  const bool stacks = c.flag("new_axis");
  const int axis = checked_axis(c.integer("axis"), items[0].value.rank() + (stacks ? 1 : 0));
  Values parts;
  for (const Item& each : items) {
    demand(each.value.rank() == items[0].value.rank(), "its tensors differ in rank");
    parts.push_back(stacks ? unsqueeze(each.exact(), axis) : each.exact());
    c.sizes.require_equal(parts.back().shape(),
                          with_extent(parts[0].shape(), axis, parts.back().size(axis)));
  }
  return {c.builder.concat(parts, axis)};
}

}  // namespace

Lowerings sequence_ops() {
  return {
      {"SequenceEmpty",
       +[](Call& c) {
         c.ignore({"dtype"});
         return sequence_of({});
       }},
      {"SequenceConstruct", +[](Call& c) { return sequence_of(c.items(0)); }},
      {"SequenceInsert", insert},
      {"SequenceErase", erase},
      {"SequenceAt",
       +[](Call& c) { return Items{elements(c)[position(c, 1, elements(c).size())]}; }},
      {"SequenceLength", +[](Call& c) { return c.builder.index(elements(c).size()); }},
      {"SplitToSequence", split},
      {"ConcatFromSequence", concat},
  };
}

}  // namespace braze::capture::onnx
