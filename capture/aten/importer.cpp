#include "capture/aten/importer.h"

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "capture/aten/lowering.h"

namespace braze::capture {
namespace {

struct Entry {
  aten::Lowering lowering;
  bool is_view = false;
};

using Table = std::map<std::string, Entry>;

void enter(Table& table, const aten::Lowerings& lowerings, bool are_views = false) {
  for (const aten::Lowering& lowering : lowerings) {
    std::istringstream names{std::string(lowering.ops)};
    for (std::string name; names >> name;) {
      const std::string first = name.substr(0, name.find('.'));
      if (first != "prims" && first != "braze" && first != "quantized_decomposed")
        name.insert(0, "aten.");
      if (std::ranges::count(name, '.') == 1) name += ".default";
      const Entry entry{lowering, are_views && name.find("_copy.") == std::string::npos};
      ensure(table.emplace(name, entry).second, "{} has two lowerings", name);
    }
  }
}

const Table& table() {
  static const Table ops = [] {
    using namespace aten;
    Table all;
    for (const auto family :
         {activation_ops,  attention_ops,     convolution_ops,      creation_ops,
          embedding_ops,   grid_sampling_ops, indexing_ops,         linear_algebra_ops,
          loss_ops,        norm_ops,          pointwise_ops,        pooling_ops,
          random_ops,      rearranging_ops,   recurrent_ops,        reduction_ops,
          resampling_ops,  sorting_ops,       special_function_ops, view_update_ops,
          quantization_ops}) {
      enter(all, family());
    }
    enter(all, view_ops(), true);
    return all;
  }();
  return ops;
}

/// Gives `x` the shape that eager promised, which may spell a symbolic extent differently.
Value with_shape(Value x, const Shape& promised, const std::string& op) {
  const Shape shape = x.shape();
  if (shape == promised) return x;
  const auto check = [&](bool holds) {
    ensure(holds, "{} gave the shape [{}], not [{}]", op, to_string(shape), to_string(promised));
  };
  const bool same_rank = shape.size() == promised.size();
  std::vector<Expr> at = axes_of(promised);
  std::vector<Expr> indices;
  std::size_t next = 0;
  for (const Expr& extent : shape) {
    if (!same_rank && extent == 1) {
      indices.emplace_back(0);
      continue;
    }
    while (!same_rank && next < promised.size() && promised[next] == 1) ++next;
    check(next < promised.size());
    check(extent == promised[next] || !extent.is_constant() || !promised[next].is_constant());
    indices.push_back(at[next++]);
  }
  for (; next < promised.size(); ++next) check(promised[next] == 1);
  return aten::reindex(x, promised, {indices});
}

aten::Values run(const aten::Lowering& lowering, aten::Call& call) {
  bool any_wanted = false;
  bool all_empty = true;
  for (int i = 0; i < call.result_count(); ++i) {
    any_wanted |= call.wants(i);
    all_empty &= !call.wants(i) || is_empty(call.shape(i));
  }
  if (any_wanted && all_empty) return {};
  return lowering.one != nullptr ? aten::Values{lowering.one(call)} : lowering.many(call);
}

}  // namespace

AtenTensor AtenTensor::owning(Value value, Strides strides, Expr offset) {
  const Placed placed{value, std::move(strides), std::move(offset)};
  return {placed, placed};
}

Importer::Importer(Builder& builder, std::function<Value()> make_seed)
    : builder_(&builder), make_seed_(std::move(make_seed)) {}

std::optional<AtenResults> Importer::lower(const AtenCall& call) {
  const auto found = table().find(call.op);
  if (found == table().end()) {
    refusal_ = "it has no lowering";
    return std::nullopt;
  }
  aten::Call view(*this, call);
  aten::Values values;
  try {
    values = run(found->second.lowering, view);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    refusal_ = error.what();
    return std::nullopt;
  }
  view.commit();

  values.resize(call.results.size());
  AtenResults results(call.results.size());
  for (int i = 0; i < view.result_count(); ++i) {
    if (!view.wants(i)) continue;
    const auto& [type, strides, offset] = view.result(i);
    const Value value = is_empty(type.shape) ? view.filled(0, i) : values[i];
    ensure(value.builder != nullptr, "{} gave no result {}", call.op, i);
    results[i] = AtenTensor::owning(with_shape(aten::cast(value, type.dtype), type.shape, call.op),
                                    strides, offset);
    if (found->second.is_view) results[i]->owner = view.placed(0).owner;
  }
  return results;
}

Value Importer::random_bits(const Shape& shape) {
  // Each stream has a range of counters to itself, longer than any tensor.
  constexpr int kStreamShift = 44;
  if (!seed_) seed_ = make_seed_();
  const Value position =
      builder_->index(linear_offset(axes_of(shape), row_major_strides(shape)), shape);
  const Value counter = aten::apply(Op::Add, {position, streams_++ << kStreamShift});
  return aten::apply(Op::RandomBits, {*seed_, counter});
}

std::vector<std::string> lowered_ops() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : table()) names.push_back(name);
  return names;
}

}  // namespace braze::capture
