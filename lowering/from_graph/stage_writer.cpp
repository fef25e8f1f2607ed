#include "lowering/from_graph/stage_writer.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "lowering/from_graph/chunking.h"
#include "lowering/ir/loop_transforms.h"

namespace braze::lowering {
namespace {

constexpr int kMaxCuts = 3;

template <class T>
std::vector<T> without(std::vector<T> list, const std::vector<int>& ascending) {
  for (const auto& k : std::views::reverse(ascending)) list.erase(list.begin() + k);
  return list;
}

InstrId scanned(const Node& scan, Inliner& inliner, InstrId value) {
  return inliner.builder().add({.kind = Instr::Kind::Scan,
                                .dtype = scan.type.dtype,
                                .operands = {value},
                                .op = scan.as<node::Scan>()->op});
}

}  // namespace

StageWriter::Domain StageWriter::whole(const Shape& shape, AxisOrder order) {
  return {Position(shape.size()), shape, std::vector(shape.size(), Loop::Kind::Parallel),
          std::move(order)};
}

StageWriter::Domain StageWriter::by_chunk(Domain inner, const Expr& count, Loop::Kind kind) {
  inner.order.insert(inner.order.begin(), static_cast<int>(inner.extents.size()));
  inner.start.emplace_back(0);
  inner.extents.push_back(count);
  inner.kinds.push_back(kind);
  return inner;
}

BufferId StageWriter::add_buffer_beside(const TensorRef& target, const Expr& elements) {
  const bool frozen = program_.buffers[target.buffer].is_frozen();
  program_.buffers.push_back({frozen ? Buffer::Kind::Frozen : Buffer::Kind::Temporary,
                              0,
                              {target.type.dtype, {elements}},
                              {1}});
  return static_cast<BufferId>(program_.buffers.size()) - 1;
}

void StageWriter::write(const Domain& domain, int origin, const Fill& fill) {
  write(domain, origin, fill, kMaxCuts);
}

void StageWriter::write(const Domain& domain, int origin, const Fill& fill, int cuts) {
  Kernel kernel{{}, {{}}};
  Position position = domain.start;
  for (const int axis : domain.order) {
    const Loop loop = program_.new_loop(domain.extents[axis], domain.kinds[axis]);
    if (domain.extents[axis] == 0 && loop.kind != Loop::Kind::Reduce) return;
    if (domain.extents[axis] == 1) continue;
    position[axis] += loop.variable;
    (loop.kind == Loop::Kind::Parallel ? kernel.outer : kernel.stages[0].loops).push_back(loop);
  }
  Inliner inliner(graph_, locations_);
  fill(inliner, position);

  for (const Inliner::ConcatBoundary& boundary : inliner.boundaries()) {
    const auto uses_boundary = [&](const Expr& index) { return index.uses(boundary.variable); };
    const auto axis = std::ranges::find_if(position, uses_boundary) - position.begin();
    if (cuts == 0 || domain.kinds[axis] != Loop::Kind::Parallel) continue;
    Domain before = domain;
    Domain after = domain;
    before.extents[axis] = boundary.at;
    after.start[axis] += boundary.at;
    after.extents[axis] = domain.extents[axis] - boundary.at;
    write(before, origin, fill, cuts - 1);
    write(after, origin, fill, cuts - 1);
    return;
  }

  kernel.stages[0].body = without_dead_code(inliner.builder().body());
  normalize_loops(kernel, program_);
  std::set<int> origins = inliner.origins();
  origins.insert(origin);
  origins.erase(-1);
  program_.steps.push_back({std::move(kernel), {origins.begin(), origins.end()}});
}

void StageWriter::store(NodeId id, const TensorRef& target) {
  const int tag = tags_++;
  const auto store_part = [&](NodeId part, const TensorRef& place) {
    Shape shape = graph_[part].type.shape;
    for (std::size_t k = 0; k < shape.size(); ++k) {
      if (place.strides[k] == 0) shape[k] = min(shape[k], 1);  // The host wants it expanded.
    }
    write(whole(shape, order_of(shape, place.strides, estimates_)), graph_[id].origin,
          [&](Inliner& inliner, const Position& position) {
            const InstrId value = inliner.element(part, position);
            inliner.access({.kind = Instr::Kind::Store, .operands = {value}, .tag = tag}, place,
                           position);
          });
  };
  const auto* concat = graph_[id].as<node::Concat>();
  if (concat == nullptr || locations_[id]) {
    store_part(id, target);
    return;
  }
  TensorRef place = target;
  for (const NodeId part : graph_[id].inputs) {
    store_part(part, place);
    place.offset += graph_[part].type.shape[concat->axis] * target.strides[concat->axis];
  }
}

StageWriter::Fill StageWriter::reduction_into(NodeId id, const TensorRef& target, int tag) {
  return [this, id, target, tag](Inliner& inliner, const Position& position) {
    const auto& reduce = *graph_[id].as<node::Reduce>();
    const InstrId value = inliner.element(graph_[id].inputs[0], position);
    inliner.access({.kind = Instr::Kind::Reduce, .operands = {value}, .op = reduce.op, .tag = tag},
                   target, without(position, reduce.axes));
  };
}

void StageWriter::reduce(NodeId id, const TensorRef& target) {
  const NodeId source = graph_[id].inputs[0];
  const Shape& shape = graph_[source].type.shape;
  Domain domain = whole(shape, natural_order(source));
  for (const int axis : graph_[id].as<node::Reduce>()->axes)
    domain.kinds[axis] = Loop::Kind::Reduce;

  if (const auto chunks = choose_chunks(shape, domain.kinds, domain.order, estimates_, tuning_))
    return reduce_in_chunks(id, target, domain, chunks->axes, chunks->size);
  write(domain, graph_[id].origin, reduction_into(id, target, tags_++));
}

void StageWriter::reduce_in_chunks(NodeId id, const TensorRef& target, Domain domain,
                                   std::span<const int> axes, std::int64_t chunk) {
  const Node& node = graph_[id];
  const Shape extents = domain.extents;
  const int axis = axes.front();
  for (const int inner : axes.subspan(1))
    domain.extents[axis] *= std::exchange(domain.extents[inner], 1);
  const auto unflattened = [&](Position position) {
    for (const int inner : std::views::reverse(axes.subspan(1))) {
      position[inner] = mod(position[axis], extents[inner]);
      position[axis] = floor_div(position[axis], extents[inner]);
    }
    return position;
  };
  const Expr chunks = floor_div(domain.extents[axis], chunk);
  const Expr left_over = mod(domain.extents[axis], chunk);
  const Expr rows = left_over == 0 ? chunks : chunks + 1;
  const Expr row_size = numel(target.type.shape);
  const TensorRef row{
      add_buffer_beside(target, rows * row_size), 0, target.type,
      dense_strides(target.type.shape, order_of(target.type.shape, target.strides, estimates_))};
  const auto row_at = [&](const Expr& index) {
    TensorRef result = row;
    result.offset = index * row_size;
    return result;
  };

  const int tag = tags_++;
  Domain part = domain;
  part.extents[axis] = chunk;
  // Never cut: a boundary's variable may be the chunk's, which is no axis of the source.
  write(
      by_chunk(part, chunks, Loop::Kind::Parallel), node.origin,
      [&](Inliner& inliner, Position position) {
        const Expr index = position.back();
        position.pop_back();
        position[axis] += index * chunk;
        reduction_into(id, row_at(index), tag)(inliner, unflattened(position));
      },
      0);
  if (left_over != 0) {
    part.start[axis] = chunks * chunk;
    part.extents[axis] = left_over;
    write(part, node.origin, [&](Inliner& inliner, const Position& position) {
      reduction_into(id, row_at(chunks), tag)(inliner, unflattened(position));
    });
  }

  const Shape& shape = target.type.shape;
  const int final_tag = tags_++;
  write(
      by_chunk(whole(shape, order_of(shape, target.strides, estimates_)), rows, Loop::Kind::Reduce),
      node.origin, [&](Inliner& inliner, Position position) {
        const TensorRef partial = row_at(position.back());
        position.pop_back();
        const InstrId value = inliner.access({.kind = Instr::Kind::Load}, partial, position);
        inliner.access({.kind = Instr::Kind::Reduce,
                        .operands = {value},
                        .op = node.as<node::Reduce>()->op,
                        .tag = final_tag},
                       target, position);
      });
}

void StageWriter::scan(NodeId id, const TensorRef& target) {
  const Node& node = graph_[id];
  const auto& scan = *node.as<node::Scan>();
  Domain domain = whole(node.type.shape, order_of(node.type.shape, target.strides, estimates_));
  domain.kinds[scan.axis] = Loop::Kind::Serial;
  if (const auto chunks =
          choose_chunks(node.type.shape, domain.kinds, domain.order, estimates_, tuning_)) {
    return scan_in_chunks(id, target, domain, chunks->size);
  }
  const int tag = tags_++;
  write(domain, node.origin, [&](Inliner& inliner, const Position& position) {
    const InstrId running = scanned(node, inliner, inliner.element(node.inputs[0], position));
    inliner.access({.kind = Instr::Kind::Store, .operands = {running}, .tag = tag}, target,
                   position);
  });
}

void StageWriter::scan_in_chunks(NodeId id, const TensorRef& target, const Domain& domain,
                                 std::int64_t chunk) {
  const Node& node = graph_[id];
  const auto [op, axis] = *node.as<node::Scan>();
  const Expr chunks = floor_div(domain.extents[axis], chunk);
  const auto at = [axis](Position position, const Expr& index) {
    position[axis] = index;
    return position;
  };
  Domain of_chunks = domain;
  of_chunks.extents[axis] = chunks;
  const auto one_for_each_chunk = [&] {
    const Shape& shape = of_chunks.extents;
    return TensorRef{add_buffer_beside(target, numel(shape)),
                     0,
                     {node.type.dtype, shape},
                     dense_strides(shape, domain.order)};
  };
  const TensorRef totals = one_for_each_chunk();
  const TensorRef carries = one_for_each_chunk();
  // Never cut: a boundary's variable may be the chunk's, which is no axis of the source.
  const auto write_chunks = [&](Loop::Kind kind, const auto& fill) {
    Domain part = domain;
    part.extents[axis] = chunk;
    part.kinds[axis] = kind;
    write(
        by_chunk(part, chunks, Loop::Kind::Parallel), node.origin,
        [&](Inliner& inliner, Position position) {
          const Expr index = position.back();
          position.pop_back();
          fill(inliner, at(position, position[axis] + index * chunk), index);
        },
        0);
  };

  write_chunks(Loop::Kind::Reduce, [&, tag = tags_++](Inliner& inliner, const Position& position,
                                                      const Expr& index) {
    const InstrId value = inliner.element(node.inputs[0], position);
    inliner.access({.kind = Instr::Kind::Reduce, .operands = {value}, .op = op, .tag = tag}, totals,
                   at(position, index));
  });
  write(of_chunks, node.origin, [&, tag = tags_++](Inliner& inliner, const Position& position) {
    const InstrId running =
        scanned(node, inliner, inliner.access({.kind = Instr::Kind::Load}, totals, position));
    inliner.access({.kind = Instr::Kind::Store, .operands = {running}, .tag = tag}, carries,
                   position);
  });
  const auto finish = [&, tag = tags_++](Inliner& inliner, const Position& position,
                                         const Expr& index) {
    BodyBuilder& builder = inliner.builder();
    const InstrId own = scanned(node, inliner, inliner.element(node.inputs[0], position));
    const InstrId follows = builder.guard(kAlways, std::array{index - 1});
    const InstrId carry = inliner.access({.kind = Instr::Kind::Load, .predicate = follows}, carries,
                                         at(position, index - 1));
    InstrId value = builder.apply(op, node.type.dtype, {carry, own});
    if (follows != kAlways)
      value = builder.apply(Op::Where, node.type.dtype, {follows, value, own});
    inliner.access({.kind = Instr::Kind::Store, .operands = {value}, .tag = tag}, target, position);
  };
  write_chunks(Loop::Kind::Serial, finish);
  Domain rest = domain;
  rest.start[axis] = chunks * chunk;
  rest.extents[axis] = mod(domain.extents[axis], chunk);
  write(rest, node.origin,
        [&](Inliner& inliner, const Position& position) { finish(inliner, position, chunks); });
}

void StageWriter::scatter(NodeId id, const TensorRef& target) {
  const Node& node = graph_[id];
  const auto& scatter = *node.as<node::Scatter>();
  const Shape& shape = graph_[node.inputs[1]].type.shape;
  Domain domain = whole(shape, row_major_order(shape.size()));
  const std::vector<Expr> axes = axes_of(shape);
  for (std::size_t k = 0; k < axes.size(); ++k) {
    if (!separates(scatter.map.indices, axes[k])) domain.kinds[k] = Loop::Kind::Serial;
  }
  const int tag = tags_++;
  write(domain, node.origin, [&](Inliner& inliner, const Position& position) {
    const IndexMap map =
        inliner.resolve(scatter.map, std::span(node.inputs).subspan(2), position, kAlways);
    const InstrId applies = inliner.builder().guard(kAlways, map.conditions);
    InstrId value = inliner.element(node.inputs[1], position);
    if (scatter.combine) {
      const InstrId old =
          inliner.access({.kind = Instr::Kind::Load, .predicate = applies}, target, map.indices);
      value = inliner.builder().apply(*scatter.combine, node.type.dtype, {old, value});
    }
    inliner.access(
        {.kind = Instr::Kind::Store, .operands = {value}, .predicate = applies, .tag = tag}, target,
        map.indices);
  });
}

void StageWriter::check(NodeId id) {
  const Node& node = graph_[id];
  const NodeId condition = node.inputs[0];
  const auto fault = static_cast<int>(program_.faults.size());
  program_.faults.push_back(*node.as<node::Assert>());
  write(whole(graph_[condition].type.shape, natural_order(condition)), node.origin,
        [&](Inliner& inliner, const Position& position) {
          inliner.builder().add({.kind = Instr::Kind::Assert,
                                 .dtype = DType::Bool,
                                 .operands = {inliner.element(condition, position)},
                                 .tag = fault});
        });
}

std::vector<Instr> StageWriter::loads_of(NodeId id) const {
  Inliner inliner(graph_, locations_);
  inliner.element(id, axes_of(graph_[id].type.shape));
  std::vector<Instr> loads = inliner.builder().body();
  std::erase_if(loads, [](const Instr& instr) { return instr.kind != Instr::Kind::Load; });
  return loads;
}

AxisOrder StageWriter::natural_order(NodeId id) const {
  const Node& node = graph_[id];
  if (node.as<node::Concat>() && !locations_[id]) return natural_order(node.inputs[0]);
  const std::vector<Expr> axes = axes_of(node.type.shape);
  Expr largest;
  double most = 0;
  for (const Instr& load : loads_of(id)) {
    double elements = 1;
    for (std::size_t k = 0; k < axes.size(); ++k) {
      if (load.expr.uses(axes[k])) elements *= estimates_.size(node.type.shape[k]);
    }
    if (elements > most) std::tie(most, largest) = std::pair(elements, load.expr);
  }
  return order_of(largest, axes, estimates_);
}

}  // namespace braze::lowering
