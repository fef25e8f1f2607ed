#include "graph/ir/verifier.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "graph/ir/printer.h"
#include "graph/ir/standard_attention.h"

namespace braze::graph {
namespace {

/// Symbolic extents may be equal at run time without looking so.
bool may_equal(const Expr& a, const Expr& b) { return a == b || !(a - b).is_constant(); }

bool may_equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return may_equal(x, y); });
}

bool may_equal(const std::vector<TensorType>& a, const std::vector<TensorType>& b) {
  return std::ranges::equal(a, b, [](const TensorType& x, const TensorType& y) {
    return x.dtype == y.dtype && may_equal(x.shape, y.shape);
  });
}

const TensorType kFlag{DType::Bool, {}};

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void check(bool holds, std::string_view problem) const {
    if (holds) return;
    std::string inputs;
    for (std::size_t k = 0; k < count(); ++k) inputs += " " + to_string(input(k));
    fail(ErrorKind::Internal, "bad node `{}` with inputs{}: {}", to_string(node_), inputs, problem);
  }

  void check_sizes(std::span<const Expr> sizes) const {
    for (const Expr& size : sizes) {
      check(size.as_constant().value_or(0) >= 0, "an extent is negative");
      check_variables(size, {}, 0);
    }
  }

  void operator()(const node::Input& n) const { check_strides(n.strides, 0); }
  void operator()(const node::HostResult& n) const {
    check_strides(n.strides, 1);
    check(graph_[node_.inputs[0]].as<node::HostCall>() != nullptr, "its input is no host call");
  }
  void operator()(const node::Literal& n) const {
    check_count(0, 0);
    check(std::holds_alternative<double>(n.value) == is_float(node_.type.dtype),
          "the value is not of this dtype");
  }
  void operator()(const node::Index& n) const {
    check_count(0, 0);
    check(node_.type.dtype == DType::I64, "an index is int64");
    check_variables(n.value, node_.type.shape, 0);
  }

  void operator()(const node::Pointwise& n) const {
    const OpInfo& info = op_info(n.op);
    check_count(info.operands, info.operands);
    std::vector<DType> dtypes(count());
    for (std::size_t k = 0; k < count(); ++k) {
      dtypes[k] = input(k).dtype;
      check(input(k).shape == node_.type.shape, "operand shapes differ");
    }
    const std::string_view problem = dtype_problem(n.op, dtypes, node_.type.dtype);
    check(problem.empty(), problem);
  }

  void operator()(const node::Reindex& n) const {
    check_count(1, kAnyCount);
    check_map(n.map, node_.type.shape, 1);
  }

  void operator()(const node::Concat& n) const {
    check_count(1, kAnyCount);
    check_axis(n.axis);
    Expr total;
    for (std::size_t k = 0; k < count(); ++k) {
      Shape shape = input(k).shape;
      check(shape.size() == rank() && input(k).dtype == node_.type.dtype, "a part does not fit");
      total += std::exchange(shape[n.axis], node_.type.shape[n.axis]);
      check(may_equal(shape, node_.type.shape), "a part has the wrong shape");
    }
    check(may_equal(total, node_.type.shape[n.axis]), "the parts do not add up");
  }

  void operator()(const node::Reduce& n) const {
    check_count(1, 1);
    check_combiner(n.op);
    for (const int axis : n.axes) check_axis(axis);
    check(std::ranges::adjacent_find(n.axes, std::greater_equal()) == n.axes.end(),
          "axes must ascend");
    Shape kept = input(0).shape;
    for (const auto& axis : std::views::reverse(n.axes)) kept.erase(kept.begin() + axis);
    check(kept == node_.type.shape, "wrong result shape");
  }

  void operator()(const node::Scan& n) const {
    check_count(1, 1);
    check_combiner(n.op);
    check_axis(n.axis);
    check(input(0) == node_.type, "a scan keeps its input's type");
  }

  void operator()(const node::Scatter& n) const {
    check_count(2, kAnyCount);
    check_map(n.map, input(1).shape, 2);
    check(input(0) == node_.type && input(1).dtype == node_.type.dtype, "types differ");
    if (!n.combine) return;
    const DType dtype = node_.type.dtype;
    check(op_info(*n.combine).operands == 2 &&
              dtype_problem(*n.combine, std::array{dtype, dtype}, dtype).empty(),
          "the op cannot combine this dtype");
  }

  void operator()(const node::ArgSort& n) const {
    check_count(1, 1);
    check_axis(n.axis);
    check(node_.type.dtype == DType::I64 && input(0).shape.size() == rank(), "wrong result type");
  }

  void operator()(const node::Matmul& n) const {
    check(rank() >= 2, "a matrix has two axes");
    check_factors(node_.type.shape.back(), n.weights);
    check(may_equal(input(0).shape.back(), input(1).shape[rank() - 2]), "inner extents differ");
    Shape rows = input(0).shape;
    Shape columns = input(1).shape;
    rows.back() = columns.back();
    columns[rank() - 2] = rows[rank() - 2];
    check(may_equal(rows, node_.type.shape) && may_equal(columns, rows), "wrong result shape");
  }

  void operator()(const node::GroupedMatmul& n) const {
    check_count(3, 3);
    check(rank() == 2 && input(1).shape.size() == 3, "wrong ranks");
    const Shape& shape = node_.type.shape;
    const Shape& right = input(1).shape;
    const DType left =
        input(0).dtype == input(1).dtype && is_half(input(0).dtype) ? input(0).dtype : DType::F32;
    check(
        node_.type.dtype == DType::F32 && provably_le(1, right[1]) &&
            may_equal(inputs_from(0, 3), {{left, {shape[0], right[1]}},
                                          {traits(n.weights).dtype, {right[0], right[1], shape[1]}},
                                          {DType::I32, {right[0]}}}),
        "wrong types");
  }

  void operator()(const node::QuantizedMatmul& n) const {
    check_count(n.is_grouped ? 4 : 3, n.is_grouped ? 5 : 4);
    check(n.bits == 4 || n.bits == 8, "a code has 4 or 8 bits");
    check(rank() == 2 && input(0).shape.size() == 2 && input(2).shape.size() == 4, "wrong ranks");
    const Expr &depth = input(0).shape[1], &columns = node_.type.shape[1];
    const auto& [dtype, scales] = input(2);
    const Expr& groups = scales[2];
    check(depth.is_constant() && columns.is_constant() && groups.is_constant() && depth != 0 &&
              groups != 0 && mod(depth, groups * kSmallestGroup) == 0,
          "the weights have constant sizes and whole groups");
    const Expr matrices = n.is_grouped ? scales[0] : 1;
    const Expr panels = floor_div(columns + (kPackedColumns - 1), kPackedColumns);
    const DType left = input(0).dtype == DType::BF16 && !n.rounds_left ? DType::BF16 : DType::F32;
    std::vector<TensorType> wanted{
        {left, {node_.type.shape[0], depth}},
        {DType::I32, {matrices, panels, floor_div(depth, 32 / n.bits), kPackedColumns}}};
    wanted.resize(n.has_offsets(count()) ? 4 : 3,
                  {dtype, {matrices, panels, groups, kPackedColumns}});
    if (n.rounds_left) wanted.push_back({DType::F32, {depth}});
    if (n.is_grouped) wanted.push_back({DType::I32, {matrices}});
    check(node_.type.dtype == DType::F32 && (dtype == DType::BF16 || dtype == DType::F32) &&
              may_equal(inputs_from(0, count()), wanted),
          "wrong types");
    check(!n.rounds_left || (dtype == DType::BF16 && depth == groups * kSmallestGroup),
          "only the smallest groups, with bfloat16 scales, meet a rounded left operand");
  }

  void operator()(const node::Conv& n) const {
    check_conv(n);
    check_factors(node_.type.shape[1], n.weights);
    check(n.fill == 0 || (input(0).dtype == DType::U8 && n.fill <= UINT8_MAX),
          "only an image of uint8 has a fill");
  }

  void operator()(const node::ConvWeightGradient& n) const {
    check_conv(n.conv);
    check_count(2, 2);
    const DType dtype = node_.type.dtype;
    const DType operands =
        n.conv.weights == WeightFormat::F32 ? dtype : traits(n.conv.weights).dtype;
    check(is_float(operands) && dtype == compute_dtype(operands) && input(0).dtype == operands &&
              input(1).dtype == operands && !n.conv.transposed,
          "it is of a usual convolution of floats, in float32 or float64");
    const Shape& image = input(0).shape;
    const Shape& gradient = input(1).shape;
    const Shape& weight = node_.type.shape;
    check(image.size() == rank() && gradient.size() == rank(), "the ranks differ");
    check(may_equal({image[0], image[1], gradient[1]},
                    {gradient[0], weight[1] * n.conv.groups, weight[0]}),
          "the batches or the channels differ");
  }

  void operator()(const node::EmbeddingBag& /*n*/) const {
    check_count(3, 4);
    check(rank() == 2 && input(0).shape.size() == 2 && input(1).shape.size() == 1, "wrong ranks");
    const Shape& shape = node_.type.shape;
    std::vector<TensorType> wanted{{DType::F32, {input(0).shape[0], shape[1]}},
                                   {DType::I64, input(1).shape},
                                   {DType::I64, {shape[0] + 1}},
                                   {DType::F32, input(1).shape}};
    wanted.resize(count());
    check(node_.type.dtype == DType::F32 && may_equal(inputs_from(0, count()), wanted),
          "wrong types");
  }

  void operator()(const node::Fft& n) const {
    check_count(1, 1);
    const TensorType& signals = n.inverse ? node_.type : input(0);
    const TensorType& spectra = n.inverse ? input(0) : node_.type;
    const bool is_real = signals.shape.size() == 2;
    check(is_float(signals.dtype) && !is_half(signals.dtype) &&
              (is_real || (signals.shape.size() == 3 && signals.shape[2] == 2)),
          "it takes rows of float32 or float64");
    const Expr& length = signals.shape[1];
    check(length.is_constant() && length != 0, "the length is a positive constant");
    check(spectra == TensorType{signals.dtype,
                                {signals.shape[0], is_real ? floor_div(length, 2) + 1 : length, 2}},
          "the signals and their spectra do not match");
  }

  void operator()(const node::Attention& n) const { check_attention(n, 3, 3); }

  void operator()(const node::AttentionGradient& n) const {
    check_attention(n, 4, 5);
    check(is_per_query(4, compute_dtype(input(0).dtype), 3), "three statistics for each query");
    const auto standard = as_standard_attention(node_.kind);
    check(standard && !standard->fill, "there is no gradient for these subgraphs");
  }

  void operator()(const node::Cond& n) const {
    check_count(1, kAnyCount);
    check(input(0) == kFlag && node_.type == kFlag, "the predicate is a bool scalar");
    const std::vector<TensorType> operands = inputs_from(1, count() - 1);
    check(may_equal(call(n.if_true, operands), call(n.if_false, operands)),
          "the branches give different types");
  }

  void operator()(const node::While& n) const {
    const std::vector<TensorType> operands = inputs_from(0, count());
    check(call(n.condition, operands) == std::vector{kFlag} && node_.type == kFlag,
          "the condition gives a bool scalar");
    const std::vector<TensorType> carried = call(n.body, operands);
    check(may_equal(carried, inputs_from(0, carried.size())), "the body changes a type");
  }

  void operator()(const node::For& n) const {
    std::vector<TensorType> operands = inputs_from(0, count());
    check(n.carried >= 0 && n.scanned > 0 && n.scanned <= std::ssize(operands) - n.carried &&
              node_.type == kFlag,
          "it scans at least one input");
    for (TensorType& slice : std::span(operands).subspan(n.carried, n.scanned)) {
      check(!slice.shape.empty() && may_equal(slice.shape[0], input(n.carried).shape[0]),
            "the scanned inputs have one length");
      slice.shape.erase(slice.shape.begin());
    }
    std::vector<TensorType> results = call(n.body, operands);
    check(std::ssize(results) >= n.carried, "the body gives all that is carried");
    results.resize(n.carried);
    check(may_equal(results, inputs_from(0, n.carried)), "the body changes a type");
  }

  void operator()(const node::SideResult& n) const {
    check_count(1, 1);
    const std::vector<TensorType> types = result_types(graph_, graph_[node_.inputs[0]]);
    check(n.index > 0 && n.index < std::ssize(types) && types[n.index] == node_.type,
          "its input has no such result");
  }

  void operator()(const node::Assert& /*n*/) const {
    check_count(1, 1);
    check(input(0).dtype == DType::Bool, "the condition is bool");
  }

  void operator()(const node::HostCall& n) const {
    check_count(n.strides.size(), n.strides.size());
    for (const int symbol : n.defines) check_variables(Expr::symbol(symbol), {}, 0);
    for (std::size_t k = 0; k < count(); ++k) {
      check(n.strides[k].size() == input(k).shape.size(), "one stride per axis");
    }
  }

 private:
  static constexpr std::size_t kAnyCount = -1;

  [[nodiscard]] std::size_t count() const { return node_.inputs.size(); }
  [[nodiscard]] std::size_t rank() const { return node_.type.shape.size(); }
  [[nodiscard]] const TensorType& input(std::size_t k) const {
    return graph_[node_.inputs[k]].type;
  }

  [[nodiscard]] std::vector<TensorType> inputs_from(std::size_t first, std::size_t length) const {
    check_count(first + length, kAnyCount);
    std::vector<TensorType> types(length);
    for (std::size_t k = 0; k < length; ++k) types[k] = input(first + k);
    return types;
  }

  /// Checks a subgraph that gets these operands, and gives the types of its outputs.
  [[nodiscard]] std::vector<TensorType> call(const Subgraph& subgraph,
                                             const std::vector<TensorType>& operands) const {
    const Graph own = with_symbols(subgraph, graph_.hints, graph_.lower_bounds);
    verify(own);
    const auto is_host_call = [](const Node& node) { return node.as<node::HostCall>() != nullptr; };
    check(own.updates.empty() && std::ranges::none_of(own.nodes, is_host_call),
          "a subgraph has an update or a host call");
    const auto types_of = [&](const std::vector<NodeId>& ids) {
      std::vector<TensorType> types(ids.size());
      std::ranges::transform(ids, types.begin(), [&](NodeId id) { return own[id].type; });
      return types;
    };
    check(may_equal(types_of(own.inputs), operands), "a subgraph takes other inputs");
    return types_of(results_of(own));
  }

  [[nodiscard]] bool is_per_query(std::size_t k, DType dtype, const Expr& width) const {
    const Shape& q = input(0).shape;
    return input(k).dtype == dtype && may_equal(input(k).shape, {q[0], q[1], q[2], width});
  }

  /// `next` is the first input that a subgraph takes.
  void check_attention(const node::AttentionSettings& n, std::size_t matrices,
                       std::size_t next) const {
    check_count(next, kAnyCount);
    check(rank() == 4, "four axes");
    check_float_operands(matrices);
    check((node_.type.dtype == DType::F64) == (input(0).dtype == DType::F64),
          "float64 takes float64");
    const Shape& q = input(0).shape;
    const TensorType scores{compute_dtype(input(0).dtype), {q[0], q[1], q[2], input(1).shape[2]}};
    if (n.score_mod) {
      std::vector<TensorType> operands =
          inputs_from(next, std::max<std::size_t>(n.score_mod->inputs.size(), 1) - 1);
      next += operands.size();
      operands.insert(operands.begin(), scores);
      check(may_equal(call(n.score_mod, operands), {scores}),
            "score_mod changes the type of the scores");
    }
    if (n.mask) {
      const std::vector<TensorType> operands = inputs_from(next, n.mask->inputs.size());
      next += operands.size();
      check(may_equal(call(n.mask, operands), {{DType::Bool, scores.shape}}),
            "the mask gives a bool for each score");
    }
    check(n.dropout >= 0 && n.dropout < 1, "dropout is at least 0 and below 1");
    check(count() == next + (n.dropout > 0 ? 1 : 0), "wrong number of inputs");
    check(n.dropout == 0 || is_per_query(next, DType::I32, 1), "a seed for each query");
  }

  void check_count(std::size_t least, std::size_t most) const {
    check(count() >= least && count() <= most, "wrong number of inputs");
  }
  void check_axis(int axis) const {
    check(static_cast<std::size_t>(axis) < input(0).shape.size(), "an axis is out of range");
  }
  void check_strides(const Strides& strides, std::size_t inputs) const {
    check_count(inputs, inputs);
    check(strides.size() == rank(), "one stride per axis");
    for (const Expr& stride : strides) check_variables(stride, {}, 0);
  }
  void check_combiner(Op op) const {
    const DType dtype = node_.type.dtype;
    check(accepts(op, dtype) && identity(op, dtype) && input(0).dtype == dtype,
          "the op cannot combine this dtype");
  }
  void check_conv(const node::Conv& n) const {
    check(rank() >= 3 && rank() <= 5, "one to three spatial axes");
    for (const auto* setting : {&n.stride, &n.padding, &n.dilation, &n.output_padding})
      check(setting->size() == rank() - 2, "one setting per spatial axis");
    check(std::min({n.groups, std::ranges::min(n.stride), std::ranges::min(n.dilation)}) > 0,
          "strides, dilations and groups are positive");
  }

  void check_factors(const Expr& columns, WeightFormat weights) const {
    const bool is_exact = node_.type.dtype == DType::I32;
    check_count(2, is_exact ? 3 : 2);
    check(input(0).shape.size() == rank() && input(1).shape.size() == rank(), "the ranks differ");
    const DType left = input(0).dtype;
    const DType right = input(1).dtype;
    if (is_exact) {
      check(is_byte(left) && is_byte(right), "an int32 result takes 8-bit integers");
      check(count() == 2 || (input(2).dtype == DType::I32 && may_equal(input(2).shape, {columns})),
            "an int32 zero for each column");
      return;
    }
    if (node_.type.dtype == DType::F64) {
      check(left == DType::F64 && right == left && weights == WeightFormat::F32,
            "a float64 result takes float64");
      return;
    }
    check(node_.type.dtype == DType::F32, "the result is float32, float64 or int32");
    check(left != DType::F64, "operands of a float32 result are at most 32 bits wide");
    check(right == traits(weights).dtype, "the right operand is not in the format that is named");
    const bool has_narrower_right = right == DType::I8 || (left == DType::F32 && is_half(right)) ||
                                    (left == DType::BF16 && weights == WeightFormat::RoundedF32);
    check_float_operands(has_narrower_right ? 1 : 2);
  }
  void check_float_operands(std::size_t operands) const {
    for (std::size_t k = 0; k < operands; ++k) {
      const DType dtype = input(k).dtype;
      check(is_float(dtype) && dtype == input(0).dtype && input(k).shape.size() == rank(),
            "operands are floats of one type, and of the result's rank");
    }
  }

  void check_variables(const Expr& expr, const Shape& domain, std::size_t index_operands) const {
    expr.for_each_variable([&](const Atom& atom) {
      const auto id = static_cast<std::size_t>(atom.id);
      if (atom.kind == AtomKind::Axis) {
        check(id < domain.size() && atom.extent() == domain[id], "an axis has the wrong extent");
      } else {
        const bool is_symbol = atom.kind == AtomKind::Symbol;
        check(is_symbol ? id < graph_.hints.size()
                        : atom.kind == AtomKind::Value && id < index_operands,
              "an unknown variable");
      }
    });
  }

  void check_map(const IndexMap& map, const Shape& domain, std::size_t first_operand) const {
    check(input(0).dtype == node_.type.dtype, "wrong result dtype");
    check(map.indices.size() == input(0).shape.size(), "one index per axis");
    for (std::size_t k = first_operand; k < count(); ++k) {
      check(input(k) == TensorType{DType::I64, domain}, "an index operand has the wrong type");
    }
    std::map<int, Expr> extents;
    for (const auto* exprs : {&map.indices, &map.conditions}) {
      for (const Expr& expr : *exprs) {
        check_variables(expr, domain, count() - first_operand);
        expr.for_each_variable([&](const Atom& atom) {
          if (atom.kind != AtomKind::Value) return;
          check_sizes({&atom.extent(), 1});
          check(extents.emplace(atom.id, atom.extent()).first->second == atom.extent(),
                "an index operand is clamped to two extents");
        });
      }
    }
  }

  const Graph& graph_;
  const Node& node_;
};

const TensorType& type_of_value(const Graph& graph, NodeId id) {
  ensure(id >= 0 && id < std::ssize(graph.nodes) && !has_effect(graph[id]), "%{} is no value", id);
  return graph[id].type;
}

}  // namespace

std::string_view dtype_problem(Op op, std::span<const DType> operands, DType result) {
  const DType dtype = operands.back();
  if (!accepts(op, dtype)) return "the op does not take this dtype";
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const bool is_condition = op == Op::Where && k == 0;
    if (operands[k] != (is_condition ? DType::Bool : dtype)) return "operand dtypes differ";
  }
  if (op == Op::Bitcast && byte_size(dtype) != byte_size(result)) return "widths differ";
  const OpInfo::Result rule = op_info(op).result;
  const DType expected = rule == OpInfo::Result::Bool ? DType::Bool : dtype;
  return rule == OpInfo::Result::Chosen || result == expected ? "" : "wrong result dtype";
}

void verify(const Graph& graph, const Node& node, NodeId id) {
  for (const NodeId input : node.inputs) {
    ensure(input >= 0 && input < id, "node %{} uses %{}, which does not come before it", id, input);
    ensure(!has_effect(graph[input]) || node.as<node::HostResult>() || node.as<node::SideResult>(),
           "%{} is no value", input);
  }
  const NodeVerifier verifier(graph, node);
  verifier.check_sizes(node.type.shape);
  std::visit(verifier, node.kind);
}

void verify(const Graph& graph, const Output& output) {
  ensure(type_of_value(graph, output.value).shape.size() == output.strides.size(),
         "output %{} needs one stride per axis", output.value);
}

void verify(const Graph& graph, const Update& update) {
  ensure(type_of_value(graph, update.input) == type_of_value(graph, update.value) &&
             graph[update.input].as<node::Input>() != nullptr,
         "%{} cannot update %{}", update.value, update.input);
}

void verify(const Graph& graph) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) verify(graph, graph[id], id);
  for (const Output& output : graph.outputs) verify(graph, output);
  for (const Update& update : graph.updates) verify(graph, update);
}

}  // namespace braze::graph
