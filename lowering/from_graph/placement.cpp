#include "lowering/from_graph/placement.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "graph/passes/frozen_nodes.h"
#include "lowering/ir/loop_ir.h"

namespace braze::lowering {
namespace {

/// A value this cheap is computed again at each use: that costs less than a trip through memory.
constexpr int kMaxRepeatedCost = 6;
/// Keeps stages, and the recursion that builds them, small.
constexpr int kMaxNodesPerStage = 160;
/// Each view that divides an index can double its expression.
constexpr int kMaxDividingViews = 3;
constexpr std::size_t kMaxInlinedParts = 4;
constexpr std::size_t kMaxPermutedAxes = 4;
constexpr int kGatherCost = 3;
/// Reading each element this often repays a copy in another layout.
constexpr double kManyGathers = 3;
constexpr double kVectorLanes = 16;
constexpr NodeId kForever = std::numeric_limits<NodeId>::max();

bool is_leaf(const Node& node) { return node.as<node::Literal>() || node.as<node::Index>(); }

bool can_inline(const Node& node) {
  return is_leaf(node) || node.as<node::Pointwise>() || node.as<node::Reindex>() ||
         (node.as<node::Concat>() && node.inputs.size() <= kMaxInlinedParts);
}

bool divides(const node::Reindex& reindex) {
  return std::ranges::any_of(reindex.map.indices, [](const Expr& index) {
    return std::ranges::any_of(index.terms(), [](const Term& term) {
      return std::ranges::any_of(term.factors, [](const auto& atom) {
        return atom->left.uses(AtomKind::Axis) || atom->right.uses(AtomKind::Axis);
      });
    });
  });
}

/// How a node's users reach it.
struct Use {
  static constexpr int kNone = -1;
  static constexpr int kSeveral = -2;

  /// Users with the same context want the same element at the same time.
  int context = kNone;
  NodeId stage = 0;
  bool repeats = false;  ///< A user reads some elements many times.
  int dividing_views = 0;
  NodeId last = -1;  ///< The last stored node that reads it.
};

/// What computing one element costs, down to the nodes that are always stored.
struct Cost {
  int operations = 0;
  int streams = 0;  ///< Loads from tensors as large as the node.
};

class Placer {
 public:
  Placer(const Graph& graph, const Estimates& estimates, bool inline_pointwise)
      : graph_(graph),
        estimates_(estimates),
        inline_pointwise_(inline_pointwise),
        frozen_(frozen_nodes(graph)),
        placements_(graph.nodes.size()),
        uses_(graph.nodes.size()),
        stage_sizes_(graph.nodes.size() + 1) {}

  std::vector<Placement> run() && {
    const auto end = static_cast<NodeId>(graph_.nodes.size());
    for (const Node& node : graph_.nodes) costs_.push_back(cost_of(node));
    for (const Output& output : graph_.outputs) {
      use_in_memory(output.value, output.value, layout_for(output.value, output.strides));
      uses_[output.value].last = kForever;
    }
    for (const Update& update : graph_.updates) add_use(update.value, root_use(end));
    for (NodeId id = end - 1; id >= 0; --id) place(id);
    choose_in_place_scatters();
    find_ungathered_axes();
    return std::move(placements_);
  }

 private:
  [[nodiscard]] bool repeats_source(const Node& node) const {
    return node.as<node::Reindex>() && node.as<node::Reindex>()->map.conditions.empty()
               ? growth(node) > 1
               : node.as<node::Reindex>() && growth(node) > 1.5;  // Padding reads nothing.
  }

  [[nodiscard]] double growth(const Node& node) const {
    return estimates_.elements(node.type.shape) /
           estimates_.elements(graph_[node.inputs[0]].type.shape);
  }

  [[nodiscard]] Cost cost_of(const Node& node) const {
    if (!can_inline(node)) return {0, 1};
    Cost cost;
    if (const auto* pointwise = node.as<node::Pointwise>()) {
      cost.operations = op_info(pointwise->op).cost;
    } else if (!is_view(node) && !is_leaf(node)) {
      cost.operations = kGatherCost;
    }
    for (const NodeId input : node.inputs) {
      // An input that is not cheap will be stored, if this node is repeated.
      const bool is_broadcast = input == node.inputs[0] && repeats_source(node);
      if (is_broadcast && !is_cheap(input)) continue;
      cost.operations += costs_[input].operations;
      cost.streams += is_broadcast ? 0 : costs_[input].streams;
    }
    return {std::min(cost.operations, kMaxRepeatedCost + 1), std::min(cost.streams, 2)};
  }

  [[nodiscard]] bool is_cheap(NodeId id) const {
    return costs_[id].operations <= kMaxRepeatedCost && costs_[id].streams <= 1;
  }

  [[nodiscard]] AxisOrder layout_for(NodeId id, const Strides& strides) const {
    return order_of(graph_[id].type.shape, strides, estimates_);
  }

  Use root_use(NodeId user) { return {.context = contexts_++, .stage = user, .last = user}; }

  void add_use(NodeId id, const Use& use) {
    Use& known = uses_[id];
    const bool agrees = known.context == Use::kNone || known.context == use.context;
    known = {agrees ? use.context : Use::kSeveral, use.stage, known.repeats || use.repeats,
             std::max(known.dividing_views, use.dividing_views), std::max(known.last, use.last)};
  }

  /// A view is not stored here: its source may turn out to have a layout that serves.
  void use_in_memory(NodeId id, NodeId user, AxisOrder order) {
    add_use(id, root_use(user));
    if (is_view(graph_[id]) || is_leaf(graph_[id])) return;
    placements_[id].stored = true;
    if (!placements_[id].order) placements_[id].order = std::move(order);
  }

  void use_as_operand(NodeId user, std::size_t k) {
    const Node& call = graph_[user];
    const NodeId id = call.inputs[k];
    const Node& operand = graph_[id];
    const std::size_t rank = operand.type.shape.size();
    if (const auto* host = call.as<node::HostCall>()) {
      use_in_memory(id, user, layout_for(id, host->strides[k]));
      store_source(operand, user, true,
                   [&](const TensorRef& place) { return has_strides(place, host->strides[k]); });
    } else if ((call.as<node::Conv>() && k == 0) || call.as<node::ConvWeightGradient>()) {
      use_in_memory(id, user, channels_last_order(rank));
    } else {
      use_in_memory(id, user, row_major_order(rank));
      if (store_source(operand, user, false, [](const TensorRef&) { return true; })) return;
      if (call.as<node::Matmul>() && k < 2 && is_view(operand) &&
          numel(graph_[operand.inputs[0]].type.shape) == numel(operand.type.shape)) {
        store_source(operand, user, true, is_matrix);
      }
    }
  }

  /// Stores the source of a view, if some layout of it gives a view that `serves` with no copy. A
  /// matrix and its transpose, as a backward graph has them, then share one buffer.
  bool store_source(const Node& view, NodeId user, bool in_any_order,
                    const std::function<bool(const TensorRef&)>& serves) {
    if (!is_view(view)) return false;
    const Node& source = graph_[view.inputs[0]];
    AxisOrder order = row_major_order(source.type.shape.size());
    const bool permutes =
        in_any_order && source.as<node::Pointwise>() && order.size() <= kMaxPermutedAxes;
    for (bool more = true; more; more = permutes && std::ranges::next_permutation(order).found) {
      const auto place =
          strided_view({0, 0, source.type, dense_strides(source.type.shape, order)}, view);
      if (!place || !serves(*place)) continue;
      use_in_memory(view.inputs[0], user, std::move(order));
      return true;
    }
    return false;
  }

  [[nodiscard]] bool widens(const Node& node) const {
    return is_op(node, Op::Cast) &&
           byte_size(graph_[node.inputs[0]].type.dtype) < byte_size(node.type.dtype);
  }

  [[nodiscard]] bool adds_matmul(const Node& node) const {
    return is_op(node, Op::Add) && std::ranges::any_of(node.inputs, [&](NodeId id) {
             return graph_[id].as<node::Matmul>() != nullptr;
           });
  }

  bool must_store(NodeId id) {
    const Node& node = graph_[id];
    const Use& use = uses_[id];
    if (!can_inline(node)) return true;
    if (is_leaf(node)) return false;
    if (use.dividing_views > kMaxDividingViews) return true;
    if (is_view(node)) return ++stage_sizes_[use.stage] > 2 * kMaxNodesPerStage;
    if (!inline_pointwise_ || ++stage_sizes_[use.stage] > kMaxNodesPerStage) return true;
    // What is kept between calls stays narrow, so that each call reads less.
    if (frozen_[id] && widens(node)) return false;
    const bool on_every_call = use.stage == std::ssize(frozen_) || !frozen_[use.stage];
    return (use.context == Use::kSeveral || use.repeats || (frozen_[id] && on_every_call)) &&
           !is_cheap(id);
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    const bool stored = placements_[id].stored = placements_[id].stored || must_store(id);
    placements_[id].frozen = frozen_[id];
    if (is_call(node)) {
      for (std::size_t k = 0; k < node.inputs.size(); ++k) use_as_operand(id, k);
      return;
    }
    // A sum of matmuls is made as they come, so that their results are not all alive at its end.
    for (const NodeId input : node.inputs) {
      if (adds_matmul(node) && adds_matmul(graph_[input])) placements_[input].stored = true;
    }
    const Use own = stored ? root_use(id) : uses_[id];
    for (std::size_t k = 0; k < node.inputs.size(); ++k) {
      Use use = own;
      const auto* reindex = node.as<node::Reindex>();
      const bool moves =
          node.as<node::Concat>() || (k == 0 && (reindex || node.as<node::Scatter>()));
      if (moves && use.context != Use::kSeveral) use.context = contexts_++;
      if (moves && reindex != nullptr) {
        use.repeats |= repeats_source(node);
        use.dividing_views += divides(*reindex) ? 1 : 0;
      }
      add_use(node.inputs[k], use);
    }
  }

  [[nodiscard]] bool dies_at_base_of(NodeId id) const {
    if (!graph_[id].as<node::Scatter>()) return false;
    const NodeId base = graph_[id].inputs[0];
    // A frozen value is read again by later calls.
    return uses_[base].last == id && !frozen_[base];
  }

  void choose_in_place_scatters() {
    for (NodeId id = 0; id < static_cast<NodeId>(graph_.nodes.size()); ++id) {
      if (!dies_at_base_of(id)) continue;
      const NodeId base = graph_[id].inputs[0];
      const bool is_ours = !graph_[base].as<node::Input>() && !graph_[base].as<node::HostResult>();
      if (is_ours && placements_[base].stored) placements_[base].in_place_scatter = id;
    }
    // The caller's tensor is written in place only if it is to end up with that value.
    for (const Update& update : graph_.updates) {
      for (NodeId id = update.value; dies_at_base_of(id); id = graph_[id].inputs[0]) {
        if (graph_[id].inputs[0] == update.input) placements_[update.input].in_place_scatter = id;
      }
    }
  }

  /// Whether `gather` reads all along this axis of its source with the same indices.
  [[nodiscard]] bool leaves_whole(const Node& gather, int axis) const {
    const Expr& index = gather.as<node::Reindex>()->map.indices[axis];
    if (!index.as_atom() || index.as_atom()->kind != AtomKind::Axis) return false;
    return std::ranges::all_of(std::span(gather.inputs).subspan(1), [&](NodeId id) {
      return is_view(graph_[id]) &&
             std::ranges::none_of(graph_[id].as<node::Reindex>()->map.indices,
                                  [&](const Expr& own) { return own.uses(index); });
    });
  }

  void find_ungathered_axes() {
    std::vector<std::vector<const Node*>> users(graph_.nodes.size());
    for (const Node& node : graph_.nodes) {
      for (const NodeId input : node.inputs) users[input].push_back(&node);
    }
    for (NodeId id = 0; id < std::ssize(users); ++id) {
      const auto gathers = [&](const Node* user) {
        return user->as<node::Reindex>() && user->inputs.size() > 1 && user->inputs[0] == id;
      };
      if (!std::ranges::all_of(users[id], gathers)) continue;
      double reads = 0;
      for (const Node* user : users[id]) reads += growth(*user);
      // With one gather, the copy would only move the slow access to the result's side.
      if (users[id].size() < 2 || reads < kManyGathers) continue;
      const Shape& shape = graph_[id].type.shape;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const auto is_whole = [&](const Node* user) { return leaves_whole(*user, axis); };
        if (estimates_.size(shape[axis]) >= kVectorLanes &&
            std::ranges::all_of(users[id], is_whole))
          placements_[id].ungathered_axes.push_back(axis);
      }
    }
  }

  const Graph& graph_;
  const Estimates& estimates_;
  bool inline_pointwise_;
  std::vector<bool> frozen_;
  std::vector<Placement> placements_;
  std::vector<Use> uses_;
  std::vector<Cost> costs_;
  std::vector<int> stage_sizes_;
  int contexts_ = 0;
};

}  // namespace

std::vector<Placement> place_nodes(const Graph& graph, const Estimates& estimates,
                                   bool inline_pointwise) {
  return Placer(graph, estimates, inline_pointwise).run();
}

}  // namespace braze::lowering
