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
      if (first != "prims" && first != "braze" && first != "quantized_decomposed" &&
          first != "transformers")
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
    for (const auto family : {activation_ops,
                              attention_ops,
                              convolution_ops,
                              creation_ops,
                              embedding_ops,
                              grid_sampling_ops,
                              indexing_ops,
                              linear_algebra_ops,
                              loss_ops,
                              norm_ops,
                              pointwise_ops,
                              pooling_ops,
                              random_ops,
                              rearranging_ops,
                              recurrent_ops,
                              reduction_ops,
                              resampling_ops,
                              sorting_ops,
                              special_function_ops,
                              view_update_ops,
                              quantization_ops,
                              resampling_gradient_ops}) {
      enter(all, family());
    }
    enter(all, view_ops(), true);
    return all;
  }();
  return ops;
}

const Table& complex_table() {
  static const Table ops = [] {
    Table all;
    enter(all, aten::complex_ops());
    enter(all, aten::fourier_ops());
    return all;
  }();
  return ops;
}

bool holds_complex(const Argument& argument) {
  if (const auto* list = std::get_if<Argument::List>(&argument.value))
    return std::ranges::any_of(*list, holds_complex);
  const auto* tensor = std::get_if<AtenTensor>(&argument.value);
  return tensor != nullptr ? tensor->imag.has_value()
                           : std::holds_alternative<std::complex<double>>(argument.value);
}

bool is_complex(const AtenCall& call) {
  return std::ranges::any_of(call.arguments, holds_complex) ||
         std::ranges::any_of(call.results,
                             [](const auto& result) { return result && result->is_complex; });
}

void keep_one_part(Argument& argument, bool imaginary) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (Argument& item : *list) keep_one_part(item, imaginary);
  } else if (auto* tensor = std::get_if<AtenTensor>(&argument.value); tensor && tensor->imag) {
    *tensor = AtenTensor::owning(imaginary ? *tensor->imag : tensor->value, tensor->strides);
  }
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
  const bool has_complex = is_complex(call);
  if (has_complex && aten::treats_parts_alike(call)) return lower_each_part(call);
  const Table& ops = has_complex ? complex_table() : table();
  const auto found = ops.find(call.op);
  if (found == ops.end()) {
    refusal_ = has_complex ? "it has no lowering for complex numbers" : "it has no lowering";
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

  values.resize(2 * call.results.size());
  auto next = values.begin();
  AtenResults results(call.results.size());
  for (int i = 0; i < view.result_count(); ++i) {
    if (!view.wants(i)) {
      ++next;
      continue;
    }
    const ResultInfo& info = view.result(i);
    const auto take = [&] {
      const Value given = *next++;
      const Value value = is_empty(info.type.shape) ? view.filled(0, i) : given;
      ensure(value.builder != nullptr, "{} gave no result {}", call.op, i);
      return with_shape(aten::cast(value, info.type.dtype), info.type.shape, call.op);
    };
    results[i] = AtenTensor::owning(take(), info.strides, info.offset);
    if (info.is_complex) results[i]->imag = take();
    if (found->second.is_view) results[i]->owner = view.placed(0).owner;
  }
  return results;
}

std::optional<AtenResults> Importer::lower_each_part(const AtenCall& call) {
  const auto lower_part = [&](bool imaginary) {
    AtenCall part = call;
    for (Argument& argument : part.arguments) keep_one_part(argument, imaginary);
    for (auto& result : part.results) result->is_complex = false;
    return lower(part);
  };
  std::optional<AtenResults> results = lower_part(false);
  const std::optional<AtenResults> imaginary = results ? lower_part(true) : std::nullopt;
  if (!imaginary) return std::nullopt;
  for (std::size_t k = 0; k < results->size(); ++k) (*results)[k]->imag = (*imaginary)[k]->value;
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
  for (const Table* ops : {&table(), &complex_table()}) {
    for (const auto& [name, entry] : *ops) names.push_back(name);
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

}  // namespace braze::capture
