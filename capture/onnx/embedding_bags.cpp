#include <algorithm>

#include "capture/onnx/formulas.h"

// PyTorch writes nn.EmbeddingBag as a loop over the bags. Each step slices the indices between two
// offsets, gathers those rows and reduces them, so its sizes depend on data.

namespace braze::capture::onnx {
namespace {

class BagMatcher {
 public:
  BagMatcher(Call& c, const OnnxGraph& body) : c_(c), body_(body) {}

  std::optional<Value> run() {
    if (body_.inputs.size() != 2 || body_.outputs.size() != 2 || !c_.has(0) || !never_stops())
      return std::nullopt;
    const OnnxNode* mean = producer(body_.outputs[1].name, "ReduceMean");
    const OnnxNode* total = mean != nullptr ? mean : producer(body_.outputs[1].name, "ReduceSum");
    if (total == nullptr || setting(*total, "keepdims", 1) != 0 || !is_on_first_axis(*total, 1))
      return std::nullopt;
    const OnnxNode* rows = producer(total->inputs[0], "Gather");
    const OnnxNode* bag = is_gather(rows) ? producer(rows->inputs[1], "Slice") : nullptr;
    if (bag == nullptr || bag->inputs.size() != 4 || !is_on_first_axis(*bag, 3))
      return std::nullopt;
    const auto table = constant(rows->inputs[0]), indices = constant(bag->inputs[0]);
    const auto starts = offsets(bag->inputs[1]), ends = offsets(bag->inputs[2]);
    if (!table || !indices || !starts || !ends || table->dtype() != DType::F32 ||
        table->rank() != 2 || indices->rank() != 1 || is_empty(ends->shape()) ||
        is_empty(indices->shape()) || is_empty(table->shape()) ||
        !c_.sizes.is_at_most(ends->size(0), starts->size(0)))
      return std::nullopt;
    return bags(*table, *indices, slice(*starts, 0, 0, ends->size(0)), *ends, mean != nullptr);
  }

 private:
  Value bags(Value table, Value indices, Value starts, Value ends, bool is_mean) {
    const Expr count = ends.size(0);
    const Value bounds = c_.builder.concat({starts, slice(ends, 0, count - 1, 1)}, 0);
    c_.builder.require(eq(slice(bounds, 0, 1, count), ends) & (starts >= 0) & (starts <= ends) &
                           eq(cast(c_.scalar(0), DType::I64), number(ends, count)),
                       ErrorKind::Runtime, "the offsets of an embedding bag do not ascend");
    const Value within = minimum(bounds, number(bounds, indices.size(0)));
    const Value sums =
        c_.builder.add(node::EmbeddingBag{}, {table, c_.wrapped(indices, table.size(0)), within},
                       {DType::F32, {count, table.size(1)}});
    const Value sizes = slice(within, 0, 1, count) - slice(within, 0, 0, count);
    return is_mean ? sums / unsqueeze(cast(maximum(sizes, 1), DType::F32), 1) : sums;
  }

  [[nodiscard]] const OnnxNode* producer(const std::string& name, std::string_view op = "") const {
    const auto found = std::ranges::find_if(body_.nodes, [&](const OnnxNode& node) {
      return std::ranges::count(node.outputs, name) > 0;
    });
    const bool fits =
        found != body_.nodes.end() && (op.empty() || (found->op == op && !found->inputs.empty()));
    return fits ? &*found : nullptr;
  }

  static std::int64_t setting(const OnnxNode& node, std::string_view name, std::int64_t usual) {
    const auto found = node.attributes.find(name);
    const auto* value =
        found == node.attributes.end() ? &usual : std::get_if<std::int64_t>(&found->second.value);
    return value != nullptr ? *value : -1;
  }

  static bool is_gather(const OnnxNode* node) {
    return node != nullptr && node->inputs.size() == 2 && setting(*node, "axis", 0) == 0;
  }

  /// A tensor that is the same in each step.
  std::optional<Value> constant(const std::string& name) {
    const OnnxNode* node = producer(name);
    if ((node != nullptr && node->op != "Constant") || name.empty() ||
        std::ranges::count(body_.inputs, name, &OnnxPort::name) > 0)
      return std::nullopt;
    OnnxGraph only{{}, {{name}}, body_.initializers, {}};
    if (node != nullptr) only.nodes = {*node};
    return c_.import_subgraph(only, c_.scope, {})[0].exact();
  }

  bool is_known(const std::string& name, std::int64_t value) {
    const auto tensor = constant(name);
    return tensor && count(*tensor) == 1 && is_literal(*tensor, static_cast<double>(value));
  }

  bool never_stops() {
    const std::string& flag = body_.outputs[0].name;
    const OnnxNode* copy =
        producer(flag, "Cast") != nullptr ? producer(flag) : producer(flag, "Identity");
    return is_known(copy != nullptr ? copy->inputs[0] : flag, 1) &&
           (!c_.has(1) || is_literal(c_[1], 1));
  }

  /// The axes are input `i`, or else an attribute.
  bool is_on_first_axis(const OnnxNode& node, std::size_t i) {
    if (i < node.inputs.size()) return is_known(node.inputs[i], 0);
    const auto axes = node.attributes.find("axes");
    const auto* list =
        axes == node.attributes.end() ? nullptr : std::get_if<Integers>(&axes->second.value);
    return list != nullptr && *list == Integers{0};
  }

  /// The list from which each step takes its own entry as this bound.
  std::optional<Value> offsets(const std::string& bound) {
    const OnnxNode* list = producer(bound, "Unsqueeze");
    const OnnxNode* entry = list != nullptr && is_on_first_axis(*list, 1)
                                ? producer(list->inputs[0], "Gather")
                                : nullptr;
    if (!is_gather(entry) || entry->inputs[1] != body_.inputs[0].name) return std::nullopt;
    const auto all = constant(entry->inputs[0]);
    if (!all || all->rank() != 1 || !is_integer(all->dtype())) return std::nullopt;
    return cast(*all, DType::I64);
  }

  Call& c_;
  const OnnxGraph& body_;
};

}  // namespace

std::optional<Value> as_embedding_bags(Call& c, const OnnxGraph& body) {
  return BagMatcher(c, body).run();
}

}  // namespace braze::capture::onnx
