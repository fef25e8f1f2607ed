#include "lowering/from_graph/lower.h"

#include <algorithm>
#include <map>

#include "graph/ir/standard_attention.h"
#include "lowering/from_graph/placement.h"
#include "lowering/from_graph/stage_writer.h"

namespace braze::lowering {
namespace {

/// The layout that a call writes. Only attention and control flow can follow the one that its user
/// has `wanted`.
AxisOrder result_order(const Node& node, std::size_t rank, const std::optional<AxisOrder>& wanted) {
  if (node.as<node::Conv>() || node.as<node::ConvWeightGradient>())
    return channels_last_order(rank);
  if (has_effect(node) && wanted && !node.as<node::For>()) return *wanted;
  if (!attention_settings(node.kind)) return row_major_order(rank);
  // Otherwise the heads are likely to be joined next.
  return wanted && wanted->back() == 3 ? *wanted : AxisOrder{0, 2, 1, 3};
}

class Lowerer {
 public:
  Lowerer(const Graph& graph, bool inline_pointwise, const Tuning& tuning)
      : graph_(graph),
        tuning_(tuning),
        estimates_(graph.hints),
        placements_(place_nodes(graph, estimates_, inline_pointwise)),
        locations_(graph.nodes.size()),
        writer_(graph, locations_, estimates_, tuning, program_) {}

  Program run() && {
    program_.origins = graph_.origins;
    program_.hints = graph_.hints;
    program_.lower_bounds = graph_.lower_bounds;
    for (const NodeId id : graph_.inputs) {
      const auto& input = *graph_[id].as<node::Input>();
      locations_[id] = add_buffer({Buffer::Kind::Input, input.index, graph_[id].type, input.strides,
                                   placements_[id].frozen});
    }
    for (const Output& output : graph_.outputs) {
      const auto index = static_cast<int>(outputs_.size());
      const Node& node = graph_[output.value];
      outputs_.push_back(add_buffer({Buffer::Kind::Output, index, node.type, output.strides}));
      unwritten_outputs_.emplace(output.value, index);
      if (is_view(node)) returned_views_.emplace(node.inputs[0], output.value);
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (const auto* side = graph_[id].as<node::SideResult>())
        side_results_[{graph_[id].inputs[0], side->index}] = id;
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (placements_[id].stored) lower_node(id);
      const auto [first, last] = unwritten_outputs_.equal_range(id);
      for (auto output = first; output != last; ++output)
        writer_.store(id, outputs_[output->second]);
      if (tuning_.gpu_threads == 0) arrange_for_gathers(id);
    }
    write_updates();
    return std::move(program_);
  }

 private:
  TensorRef add_buffer(const Buffer& buffer) {
    program_.buffers.push_back(buffer);
    return {static_cast<BufferId>(program_.buffers.size()) - 1, 0, buffer.type, buffer.strides};
  }

  TensorRef new_buffer(NodeId id, const Strides& strides) {
    const auto kind = placements_[id].frozen ? Buffer::Kind::Frozen : Buffer::Kind::Temporary;
    return add_buffer({kind, 0, graph_[id].type, strides});
  }

  void lower_node(NodeId id) {
    const Node& node = graph_[id];
    if (node.as<node::Input>() || node.as<node::SideResult>()) return;
    if (node.as<node::Assert>()) {
      writer_.check(id);
    } else if (const auto* result = node.as<node::HostResult>()) {
      const TensorRef place =
          add_buffer({Buffer::Kind::HostResult, result->index, node.type, result->strides});
      std::get<Call>(program_.steps[host_steps_.at(node.inputs[0])].action)
          .results.push_back(place);
      locations_[id] = place;
    } else if (is_call(node)) {
      lower_call(id);
    } else if (node.as<node::Scatter>()) {
      lower_scatter(id);
    } else {
      const TensorRef target = allocate(id, order_for(id));
      if (node.as<node::Reduce>()) {
        writer_.reduce(id, target);
      } else if (node.as<node::Scan>()) {
        writer_.scan(id, target);
      } else {
        writer_.store(id, target);
      }
      locations_[id] = target;
    }
  }

  [[nodiscard]] NodeId last_in_place_scatter(NodeId id) const {
    while (placements_[id].in_place_scatter >= 0) id = placements_[id].in_place_scatter;
    return id;
  }

  [[nodiscard]] AxisOrder order_for(NodeId id) const {
    if (const auto& order = placements_[last_in_place_scatter(id)].order) return *order;
    const Node& node = graph_[id];
    if (node.as<node::Scan>() || node.as<node::Scatter>()) {
      return writer_.natural_order(node.inputs[0]);
    }
    const auto* reduce = node.as<node::Reduce>();
    if (reduce == nullptr) return writer_.natural_order(id);
    AxisOrder kept;
    for (const int axis : writer_.natural_order(node.inputs[0])) {
      const auto next_reduced = std::ranges::lower_bound(reduce->axes, axis);
      if (next_reduced != reduce->axes.end() && *next_reduced == axis) continue;
      kept.push_back(axis - static_cast<int>(next_reduced - reduce->axes.begin()));
    }
    return kept;
  }

  /// Takes an output that `value` has yet to be written to, if `place` is laid out like it.
  std::optional<BufferId> claim_output(NodeId value, const std::optional<TensorRef>& place) {
    const auto [first, last] = unwritten_outputs_.equal_range(value);
    for (auto entry = first; place && entry != last; ++entry) {
      const TensorRef& output = outputs_[entry->second];
      if (place->offset != 0 || !has_strides(*place, output.strides)) continue;
      unwritten_outputs_.erase(entry);
      return output.buffer;
    }
    return std::nullopt;
  }

  /// A buffer for a node: the output that it will become, if there is one, or else a temporary.
  TensorRef allocate(NodeId id, const AxisOrder& order) {
    const TensorType& type = graph_[id].type;
    TensorRef place{0, 0, type, dense_strides(type.shape, order)};
    if (placements_[id].frozen) return new_buffer(id, place.strides);
    const NodeId last = last_in_place_scatter(id);
    std::optional<BufferId> output = claim_output(last, place);
    const auto [first, end] = returned_views_.equal_range(last);
    for (auto view = first; !output && view != end; ++view) {
      const Node& node = graph_[view->second];
      if (numel(node.type.shape) != numel(type.shape)) continue;
      output = claim_output(view->second, strided_view(place, node));
    }
    if (!output) return new_buffer(id, place.strides);
    place.buffer = *output;
    return place;
  }

  [[nodiscard]] std::optional<TensorRef> in_memory(NodeId id) const {
    if (locations_[id] || !is_view(graph_[id])) return locations_[id];
    const auto source = in_memory(graph_[id].inputs[0]);
    return source ? strided_view(*source, graph_[id]) : std::nullopt;
  }

  TensorRef copy_of(NodeId id, const Strides& strides) {
    TensorRef copy = new_buffer(id, strides);
    writer_.store(id, copy);
    return copy;
  }

  /// A node where it is, if `serves` accepts that, or else a copy of it laid out by `strides`.
  TensorRef operand(NodeId id, const Strides& strides,
                    const std::function<bool(const TensorRef&)>& serves) {
    if (const auto place = in_memory(id); place && serves(*place)) return *place;
    const auto [first, last] = copies_.equal_range(id);
    const auto copy =
        std::find_if(first, last, [&](const auto& entry) { return serves(entry.second); });
    return copy != last ? copy->second : copies_.emplace(id, copy_of(id, strides))->second;
  }

  TensorRef operand_with_strides(NodeId id, const Strides& strides) {
    TensorRef place =
        operand(id, strides, [&](const TensorRef& t) { return has_strides(t, strides); });
    place.strides = strides;
    return place;
  }

  /// For a few rows, the CPU reads the weights once, which is fastest along their depth.
  [[nodiscard]] bool streams_frozen_weights(const Node& call) const {
    constexpr int kFewRows = 4;
    const Shape& shape = call.type.shape;
    if (tuning_.gpu_threads != 0 || !call.as<node::Matmul>() || shape.size() != 2) return false;
    return provably_le(shape[0], kFewRows) && placements_[call.inputs[1]].frozen &&
           !placements_[call.inputs[0]].frozen && in_memory(call.inputs[1]).has_value();
  }

  TensorRef argument(const Node& call, std::size_t k) {
    const NodeId id = call.inputs[k];
    const Shape& shape = graph_[id].type.shape;
    if (const auto* host = call.as<node::HostCall>())
      return operand_with_strides(id, host->strides[k]);
    if (k == 2 && is_gemm(call.kind)) return operand_with_strides(id, {1});
    if (call.as<node::Fft>() || call.as<node::QuantizedMatmul>() ||
        (call.as<node::GroupedMatmul>() && k != 1))
      return operand_with_strides(id, row_major_strides(shape));
    if (k == 1 && streams_frozen_weights(call)) return operand_with_strides(id, {1, shape[0]});
    const bool in_tiles = tuning_.has_tiles && byte_size(graph_[call.inputs[0]].type.dtype) < 4;
    if (call.as<node::ConvWeightGradient>() ||
        (call.as<node::Conv>() && (k == 0 || in_tiles || tuning_.channels_last_filters))) {
      return operand_with_strides(id, dense_strides(shape, channels_last_order(shape.size())));
    }
    return operand(id, row_major_strides(shape), [&](const TensorRef& tensor) {
      if (call.as<node::Matmul>() || call.as<node::GroupedMatmul>()) return is_matrix(tensor);
      if (call.as<node::EmbeddingBag>()) return has_unit_stride(tensor, shape.size() - 1);
      if (call.as<node::Conv>()) {
        return has_strides(tensor, row_major_strides(shape)) ||
               has_strides(tensor, dense_strides(shape, channels_last_order(shape.size())));
      }
      if (!attention_settings(call.kind)) return true;
      const auto standard = as_standard_attention(call.kind);
      if (!standard) return k >= 3 || has_unit_stride(tensor, 3);
      return has_unit_stride(tensor, 3) ||
             (tensor.strides[3] == 0 && k == standard->mask_among(call.inputs.size()));
    });
  }

  /// Attention's statistics are written only if they are used, and other results always.
  void add_side_results(NodeId id, Call& call) {
    const Node& node = graph_[id];
    const std::vector<TensorType> types = result_types(graph_, node);
    for (int k = 1; k < std::ssize(types); ++k) {
      if (const auto used = side_results_.find({id, k}); used != side_results_.end()) {
        const NodeId side = used->second;
        call.results.push_back(
            allocate(side, result_order(node, types[k].shape.size(), placements_[side].order)));
        locations_[side] = call.results.back();
      } else if (!node.as<node::Attention>()) {
        const auto kind = placements_[id].frozen ? Buffer::Kind::Frozen : Buffer::Kind::Temporary;
        call.results.push_back(add_buffer({kind, 0, types[k], row_major_strides(types[k].shape)}));
      }
    }
  }

  void lower_call(NodeId id) {
    const Node& node = graph_[id];
    Call call{node.kind, {}, {}};
    const auto* counted = node.as<node::For>();
    const bool is_loop = counted != nullptr || node.as<node::While>();
    if (is_loop) add_side_results(id, call);
    const std::size_t carried = counted != nullptr ? counted->carried : call.results.size();
    for (std::size_t k = 0; k < node.inputs.size(); ++k) {
      // What a loop carries has one layout throughout.
      call.arguments.push_back(k < carried
                                   ? operand_with_strides(node.inputs[k], call.results[k].strides)
                                   : argument(node, k));
    }
    if (node.as<node::HostCall>()) host_steps_[id] = program_.steps.size();
    if (!has_effect(node)) {
      call.results.push_back(
          allocate(id, result_order(node, node.type.shape.size(), placements_[id].order)));
      locations_[id] = call.results[0];
    }
    if (!is_loop) add_side_results(id, call);
    program_.steps.push_back({std::move(call), {}});
    if (node.origin >= 0) program_.steps.back().origins.push_back(node.origin);
  }

  /// Moves a node's value into a temporary, out of reach of a write to what it is computed from.
  void move_to_temporary(NodeId id) {
    locations_[id] = copy_of(id, dense_strides(graph_[id].type.shape, writer_.natural_order(id)));
  }

  void arrange_for_gathers(NodeId id) {
    const std::vector<int>& axes = placements_[id].ungathered_axes;
    const auto is_innermost = [&](int axis) { return has_unit_stride(*locations_[id], axis); };
    if (axes.empty() || !locations_[id] || std::ranges::any_of(axes, is_innermost)) return;
    AxisOrder order = writer_.natural_order(id);
    std::erase(order, axes.back());
    order.push_back(axes.back());
    locations_[id] = copy_of(id, dense_strides(graph_[id].type.shape, order));
  }

  void lower_scatter(NodeId id) {
    const Node& node = graph_[id];
    const NodeId base = node.inputs[0];
    const auto inherited =
        placements_[base].in_place_scatter == id ? locations_[base] : std::nullopt;
    const TensorRef target = inherited ? *inherited : allocate(id, order_for(id));
    if (!inherited) writer_.store(base, target);
    for (const NodeId input : std::span(node.inputs).subspan(1)) {
      const auto reads_target = [&](const Instr& load) { return load.buffer == target.buffer; };
      if (inherited && std::ranges::any_of(writer_.loads_of(input), reads_target))
        move_to_temporary(input);
    }
    writer_.scatter(id, target);
    locations_[id] = target;
  }

  void write_updates() {
    std::map<BufferId, NodeId> pending;
    for (const Update& update : graph_.updates) {
      const BufferId buffer = graph_[update.input].as<node::Input>()->index;
      if (last_in_place_scatter(update.input) != update.value) pending[buffer] = update.value;
    }
    const auto input_tensor = [&](BufferId id) {
      return TensorRef{id, 0, program_.buffers[id].type, program_.buffers[id].strides};
    };
    // Buffers are written in order, so only one that is not later can be read too late.
    for (const auto& [buffer, value] : pending) {
      const Expr own_element = offset_of(input_tensor(buffer), axes_of(graph_[value].type.shape));
      const auto reads_stale = [&, written = buffer](const Instr& load) {
        if (load.buffer == written) return load.expr != own_element;
        return load.buffer < written && pending.contains(load.buffer);
      };
      if (std::ranges::any_of(writer_.loads_of(value), reads_stale)) move_to_temporary(value);
    }
    for (const auto& [buffer, value] : pending) writer_.store(value, input_tensor(buffer));
  }

  const Graph& graph_;
  Tuning tuning_;
  Estimates estimates_;
  std::vector<Placement> placements_;
  Locations locations_;
  Program program_;
  StageWriter writer_;
  std::vector<TensorRef> outputs_;
  std::multimap<NodeId, int> unwritten_outputs_;
  std::multimap<NodeId, NodeId> returned_views_;  ///< By their source.
  std::multimap<NodeId, TensorRef> copies_;
  std::map<NodeId, std::size_t> host_steps_;
  std::map<std::pair<NodeId, int>, NodeId> side_results_;  ///< By their call and number.
};

}  // namespace

Program lower(const Graph& graph, bool inline_pointwise, const Tuning& tuning) {
  return Lowerer(graph, inline_pointwise, tuning).run();
}

}  // namespace braze::lowering
