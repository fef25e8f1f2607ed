#pragma once

#include <set>
#include <string_view>

#include "capture/aten/call.h"
#include "capture/onnx/scope.h"

namespace braze::capture::onnx {

using Integers = std::vector<std::int64_t>;

/// What a name in an ONNX graph stands for: a tensor, or a sequence whose length is known.
struct Item {
  Item() = default;
  Item(Value tensor) : value(tensor), dtype(tensor.dtype()) {}  // NOLINT(*-explicit-*)
  Item(Value tensor, DType logical);
  explicit Item(std::vector<Item> items) : sequence(std::move(items)), is_sequence(true) {}

  /// As on ONNX Runtime's CPU, floats of 16 bits stay in float32 between ops.
  Value value;
  DType dtype = DType::F32;
  bool has_4_bits = false;  ///< They are held in 8.
  std::vector<Item> sequence;
  bool is_sequence = false;

  [[nodiscard]] bool exists() const { return is_sequence || value.builder != nullptr; }
  /// The tensor, in its own dtype.
  [[nodiscard]] Value exact() const;
};

using Items = std::vector<Item>;

/// Imports a graph that an attribute holds, in this scope, on these inputs.
using SubgraphImporter = std::function<Items(const OnnxGraph&, Scope&, const Items&)>;

/// One node, as a lowering reads it. An input or an attribute that it has not read is refused
/// afterwards, as it may change what the node means.
class Call {
 public:
  Call(Scope& scope, const OnnxNode& node, Items inputs, SubgraphImporter import_subgraph);

  Scope& scope;
  Builder& builder = scope.builder;
  Sizes& sizes = scope.import.sizes;
  const OnnxNode& node;
  const SubgraphImporter import_subgraph;

  [[nodiscard]] int input_count() const { return static_cast<int>(inputs_.size()); }
  [[nodiscard]] int output_count() const { return static_cast<int>(node.outputs.size()); }
  [[nodiscard]] bool wants(int k) const { return k < output_count() && !node.outputs[k].empty(); }
  [[nodiscard]] bool has(int i) const { return i < input_count() && inputs_[i].exists(); }
  /// That of the first input that holds floats. Results in float32 take it, if it has 16 bits.
  [[nodiscard]] DType float_dtype() const;

  const Item& item(int i);
  /// Inputs `first` and later.
  Items items(int first);
  /// A tensor, for an op that only moves its elements. It may be wider than its dtype.
  Value tensor(int i);
  /// A tensor in the dtype that its own is computed in.
  Value operator[](int i) { return widen(tensor(i)); }
  std::optional<Value> optional(int i) { return has(i) ? std::optional((*this)[i]) : std::nullopt; }
  /// The same as operator[], for one of this rank.
  Value with_rank(int i, int rank);
  /// A tensor with one element, as a scalar.
  Value scalar(int i) { return reshaped((*this)[i], {}); }
  DType dtype(int i) { return item(i).dtype; }
  /// All inputs, broadcast against each other.
  Values broadcast_inputs();

  /// The elements of a tensor, for a size or a setting.
  Shape exprs(Value x);
  Shape exprs(int i) { return exprs(tensor(i)); }
  Expr expr(int i) { return exprs(scalar(i))[0]; }
  Integers integers(int i);
  std::vector<double> reals(int i);

  [[nodiscard]] bool has(std::string_view name) const { return node.attributes.contains(name); }
  /// Without a default, the attribute is required.
  template <class Kind>
  Kind attribute(std::string_view name, std::optional<Kind> fallback = std::nullopt) {
    read_attributes_.emplace(name);
    const auto found = node.attributes.find(name);
    const bool is_given = found != node.attributes.end();
    const Kind* value = is_given ? std::get_if<Kind>(&found->second.value) : nullptr;
    demand(is_given ? value != nullptr : fallback.has_value(), "its attribute {:?} is {}", name,
           is_given ? "of the wrong kind" : "missing");
    return is_given ? *value : *std::move(fallback);
  }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) {
    return attribute(name, fallback);
  }
  /// One that counts something, such as heads.
  std::int64_t positive(std::string_view name, std::optional<std::int64_t> fallback = {});
  /// It is 0 or 1, as runtimes differ on what other numbers mean.
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, std::optional<double> fallback = {}) {
    return attribute(name, fallback);
  }
  std::string text(std::string_view name, std::optional<std::string> fallback = {}) {
    return attribute(name, std::move(fallback));
  }
  /// The position of a text among `choices`, of which the first is the default.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Integers list(std::string_view name, Integers fallback = {}) {
    return attribute<Integers>(name, std::move(fallback));
  }
  /// A list that is input `i`, or in older opsets an attribute. It is empty if there is neither.
  Integers list(std::string_view name, int i) { return has(i) ? integers(i) : list(name); }
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  /// For attributes that do not bear on the result.
  void ignore(std::initializer_list<std::string_view> names);
  /// Refuses any value of these but 0.
  void expect_off(std::initializer_list<std::string_view> names);

  /// `x` broadcast to a shape, or with a shape of as many elements.
  Value expanded(Value x, const Shape& shape);
  Value reshaped(Value x, const Shape& shape);
  /// Requires int64 positions in [-extent, extent), and counts the negative ones from the end.
  Value wrapped(Value index, const Expr& extent);
  /// The first result of an ATen op, which has this type.
  Value aten(const std::string& op, std::vector<Argument> arguments, const TensorType& type);

  void refuse_unread() const;

 private:
  Items inputs_;
  std::vector<bool> read_inputs_ = std::vector<bool>(inputs_.size());
  std::set<std::string, std::less<>> read_attributes_;
};

/// An axis that may count from the end.
int checked_axis(std::int64_t axis, int rank);
/// Distinct ones, in the order given.
Axes checked_axes(const Integers& axes, int rank);

/// How some ops become nodes. `ops` is a list such as "Relu .Gelu", in which a leading dot stands
/// for ONNX Runtime's domain.
struct Lowering {
  Lowering(std::string_view ops, Value (*lower)(Call&)) : ops(ops), lower(lower) {}
  Lowering(std::string_view ops, Values (*lower)(Call&)) : ops(ops), lower(lower) {}
  /// These results have the dtypes that they are given.
  Lowering(std::string_view ops, Items (*lower)(Call&)) : ops(ops), lower(lower) {}

  std::string_view ops;
  std::variant<Value (*)(Call&), Values (*)(Call&), Items (*)(Call&)> lower;
};

using Lowerings = std::vector<Lowering>;

Lowerings activation_ops();
Lowerings attention_ops();
Lowerings control_flow_ops();
Lowerings convolution_ops();
Lowerings creation_ops();
Lowerings einsum_ops();
Lowerings fourier_ops();
Lowerings indexing_ops();
Lowerings matmul_ops();
Lowerings norm_ops();
Lowerings pointwise_ops();
Lowerings pooling_ops();
Lowerings quantization_ops();
Lowerings recurrent_ops();
Lowerings reduction_ops();
Lowerings resizing_ops();
Lowerings runtime_attention_ops();
Lowerings sampling_ops();
Lowerings selection_ops();
Lowerings sequence_ops();
Lowerings view_ops();

}  // namespace braze::capture::onnx
