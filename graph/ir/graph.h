#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/expr/expr.h"
#include "graph/ir/dtype.h"
#include "graph/ir/op.h"
#include "graph/ir/weight_format.h"
#include "support/error.h"

namespace braze::graph {

/// The position of a node in its graph.
using NodeId = int;
using Strides = std::vector<Expr>;  ///< In elements.
/// What each symbol was declared with, by id. Expressions carry these too; the text does not.
using LowerBounds = std::vector<std::optional<std::int64_t>>;

/// Values have a dtype and a shape but no layout: that is chosen when they are lowered.
struct TensorType {
  DType dtype = DType::F32;
  Shape shape;
  bool operator==(const TensorType&) const = default;
};

/// Where each element of a node's result comes from or goes to. The expressions hold symbols,
/// Axis variables, and Value variables: v`k` is the element of the node's k-th index operand,
/// an int64 tensor with the shape that the axes span.
struct IndexMap {
  std::vector<Expr> indices;
  /// The map applies only where all of these are >= 0; elsewhere `indices` may be out of range.
  std::vector<Expr> conditions = {};
  bool operator==(const IndexMap&) const = default;
};

struct Graph;
/// A function that a node holds. It sees only its own inputs, and the symbols of the graph around
/// it. It has no updates and no host calls, and its strides mean nothing: the lowering picks them.
using Subgraph = std::shared_ptr<const Graph>;

namespace node {

/// The graph's tensor argument number `index`.
struct Input {
  int index = 0;
  Strides strides;
  /// It seldom changes, so what follows from it alone is worth keeping between calls.
  bool frozen = false;
};

/// The same value everywhere.
struct Literal {
  Scalar value;
};

/// An int64 tensor computed from symbols and its own axes.
struct Index {
  Expr value;
};

/// Inputs: the operands, all with the result's shape.
struct Pointwise {
  Op op;
};

/// Every view, pad and gather: result[axes] = source[map], or `fill` where the map does not apply.
/// Inputs: the source, then the index operands.
struct Reindex {
  IndexMap map;
  Scalar fill = std::int64_t{0};
};

struct Concat {
  int axis = 0;
};

/// Combines along `axes` (ascending), which the result lacks. Float sums do not drift.
struct Reduce {
  Op op;
  std::vector<int> axes;
};

/// The running combination along `axis`, each element included.
struct Scan {
  Op op;
  int axis = 0;
};

/// A copy of the base with base[map] = update[axes], or combine(base[map], update[axes]), for each
/// element of the update in row-major order. Inputs: base, update, then the index operands.
struct Scatter {
  IndexMap map;
  std::optional<Op> combine;
};

/// The int64 positions of the first elements along `axis` in stable sorted order, as many as the
/// result's extent there. NaN is the largest value.
struct ArgSort {
  int axis = 0;
  bool descending = false;
  /// Only the last of these positions is read, as for a median. The others may stay unwritten.
  bool only_last = false;
};

/// [batch..., M, K] x [batch..., K, N] in float32 or float64, with equal batch shapes. For a
/// float32 result, a backend may give it a right operand in another format, or two operands of
/// float16 or bfloat16. The same holds for a Conv.
///
/// Both also take 8-bit integers, for an exact int32 result. A third input then may hold an int32
/// for each column of the result, which is subtracted from the right operand.
struct Matmul {
  WeightFormat weights = WeightFormat::F32;
};

/// [M, K] x [G, K, N] in float32, as in a mixture of experts. The third input is int32 [G]: where
/// the run of rows ends that meets each matrix. A run starts after all earlier ones, and the rows
/// after the last give zeros. K is positive.
struct GroupedMatmul {
  WeightFormat weights = WeightFormat::F32;
};

/// A float32 matmul with the PackedWeights of packed_weights.h. Inputs: [M, K], the words, the
/// scales, perhaps the offsets or the factors, and if it `is_grouped`, the ends of a GroupedMatmul.
struct QuantizedMatmul {
  int bits = 8;
  /// The left operand is multiplied by the factors [K], and each of its groups may be rounded to 8
  /// bits. The weights then have the smallest groups, scales in bfloat16 and no offsets.
  bool rounds_left = false;
  bool is_grouped = false;

  [[nodiscard]] bool has_offsets(std::size_t inputs) const {
    return !rounds_left && inputs > (is_grouped ? 4 : 3);
  }
};

/// In PyTorch's axis order, with one to three spatial axes. Inputs: image, weight.
struct Conv {
  std::vector<std::int64_t> stride, padding, dilation, output_padding;
  std::int64_t groups = 1;
  bool transposed = false;
  WeightFormat weights = WeightFormat::F32;
  int fill = 0;  ///< What pads an image of integers.
  /// A result may take on rounding errors from pixels outside its window.
  bool may_spread_error = false;
};

/// The gradient of the weight of `conv`, which is not transposed, in float32 or float64. Inputs:
/// the image, and the gradient of the convolution's result.
struct ConvWeightGradient {
  Conv conv;
};

/// result[b] = the sum of weights[i] * table[index[i]], for bounds[b] <= i < bounds[b + 1]. Inputs:
/// a float32 matrix, int64 indices, int64 bounds that ascend from 0, and perhaps float32 weights.
/// Indices and bounds are clamped.
struct EmbeddingBag {};

/// The discrete Fourier transform of each row, with no scale, in float32 or float64. Complex rows
/// are [rows, length, 2], and real ones [rows, length]. Only the input of a forward transform or
/// the result of an inverse one may be real. The other then has length / 2 + 1 frequencies.
struct Fft {
  bool inverse = false;
};

/// What an Attention and its gradient have in common. A subgraph's extra inputs are inputs of the
/// node, after its fixed ones: first those of `score_mod`, then those of `mask`.
struct AttentionSettings {
  double scale = 1;
  /// As in a plain softmax, a row with every key masked gives NaN. Otherwise it gives zeros.
  bool plain_softmax = false;
  /// The chance that a weight is dropped. Unless it is 0, the last input is the int32 seeds
  /// [B, H, L, 1] that support/dropout.h describes.
  double dropout = 0;
  /// Both may be null. This one changes its first input, the scaled scores [B, H, L, S].
  Subgraph score_mod = {};
  /// Gives bool [B, H, L, S]. A key takes no part where it is false, whatever its score.
  Subgraph mask = {};
};

/// softmax(score_mod(scale * q k^T)) v in float32, over the keys that the mask leaves. Inputs:
/// q [B, H, L, D], k [B, G, S, D] and v [B, G, S, E], where G divides H. Its side result is the
/// statistics [B, H, L, 2]: a query's weights are e^(score - the first) * the second.
struct Attention : AttentionSettings {};

/// The gradient of q. Its side results are those of k and v, for each of the H heads. Inputs: q, k,
/// v, the result's gradient, and statistics whose third entry is its dot product with the result.
struct AttentionGradient : AttentionSettings {};

/// Runs one of two subgraphs. Inputs: a bool scalar, then those of the subgraphs. It has no value
/// itself: its side results are the outputs.
struct Cond {
  Subgraph if_true, if_false;
};

/// Runs `body` for as long as `condition` gives true. Both take all the node's inputs, of which
/// the body's outputs replace the first. It has no value itself: its side results are those first
/// inputs at the end.
struct While {
  Subgraph condition, body;
};

/// Runs `body` for each position along the first axis of the `scanned` inputs, of which it gets one
/// slice each. Before those come the `carried` inputs, which its first outputs replace, and after
/// them any that stay as they are. It has no value itself: its side results are the carried inputs
/// at the end, and then the body's other outputs, stacked by position.
struct For {
  int carried = 0;
  int scanned = 1;
  bool reverse = false;
  Subgraph body = {};
};

/// Result number `index` of its input, whose own value is number 0.
struct SideResult {
  int index = 1;
};

/// Raises an error unless every element of its bool input is true. It has no value.
struct Assert {
  ErrorKind kind = ErrorKind::Runtime;
  std::string message;
};

/// Runs the host's function number `id`. Host calls are never removed or reordered. It has no
/// value itself: see HostResult.
struct HostCall {
  int id = 0;
  std::string name;
  std::vector<Strides> strides;  ///< The layout in which the host needs each input.
  std::vector<int> defines;      ///< Symbols that get their value from this call.
};

/// Tensor number `index` of those that its input, a HostCall, returns.
struct HostResult {
  int index = 0;
  Strides strides;
};

}  // namespace node

using NodeKind =
    std::variant<node::Input, node::Literal, node::Index, node::Pointwise, node::Reindex,
                 node::Concat, node::Reduce, node::Scan, node::Scatter, node::ArgSort, node::Matmul,
                 node::GroupedMatmul, node::QuantizedMatmul, node::Conv, node::ConvWeightGradient,
                 node::EmbeddingBag, node::Fft, node::Attention, node::AttentionGradient,
                 node::Cond, node::While, node::For, node::SideResult, node::Assert, node::HostCall,
                 node::HostResult>;

struct Node {
  NodeKind kind;
  std::vector<NodeId> inputs;
  TensorType type;
  int origin = -1;  ///< A position in Graph::origins, or -1.

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

/// The op of the user's program that a node came from.
struct Origin {
  std::string op;                ///< "aten.gelu.default"
  std::string name;              ///< The host's name for its result.
  std::string location;          ///< "model.py:12"
  bool keeps_precision = false;  ///< The option `quantize` leaves it alone.
};

/// A fresh tensor that the graph returns. Its elements do not overlap.
struct Output {
  NodeId value = 0;
  Strides strides;
};

/// A value that an input holds after the call. Every node sees the inputs as they were before it.
struct Update {
  NodeId input = 0;
  NodeId value = 0;
};

/// A pure function of tensors. Each node comes after its inputs.
struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> inputs;
  std::vector<Output> outputs;
  std::vector<Update> updates;
  /// A typical value for each symbol, by id. Hints may steer tuning, never legality.
  std::vector<std::int64_t> hints;
  LowerBounds lower_bounds;
  std::vector<Origin> origins;

  const Node& operator[](NodeId id) const { return nodes[id]; }
};

bool is_op(const Node& node, Op op);
/// The value of a Literal.
std::optional<double> constant_of(const Node& node);
/// True for a Matmul or a Conv.
bool is_gemm(const NodeKind& kind);
/// The same, and for a GroupedMatmul or a QuantizedMatmul.
bool is_any_gemm(const NodeKind& kind);
/// These two take a Matmul or a Conv.
WeightFormat weight_format(const NodeKind& kind);
NodeKind with_weight_format(NodeKind kind, WeightFormat format);

/// Null unless it is an Attention or an AttentionGradient.
const node::AttentionSettings* attention_settings(const NodeKind& kind);
/// The subgraphs of a Cond, a While or a For. Any other kind gives none.
std::vector<Subgraph> control_flow_subgraphs(const NodeKind& kind);
/// A subgraph as a graph of its own, with the symbols of the one around it.
Graph with_symbols(const Subgraph& subgraph, std::vector<std::int64_t> hints,
                   LowerBounds lower_bounds);

/// True for a Reindex that only renames positions: no index operands and no conditions.
bool is_view(const Node& node);
/// True for the nodes that matter even when nothing uses them. They have no value themselves.
bool has_effect(const Node& node);

/// The nodes that the graph returns, and those that it writes to its inputs.
std::vector<NodeId> results_of(const Graph& graph);

/// The types of all that a node gives, starting with its own.
std::vector<TensorType> result_types(const Graph& graph, const Node& node);

/// True if positions that differ in `variable` never get the same indices.
bool separates(std::span<const Expr> indices, const Expr& variable);

/// Replaces each axis a`k` with position[k].
Expr at_position(const Expr& expr, std::span<const Expr> position);
std::vector<Expr> at_position(std::span<const Expr> exprs, std::span<const Expr> position);

}  // namespace braze::graph
