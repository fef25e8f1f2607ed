#include "lowering/stage_writer.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "lowering/loop_transforms.h"

namespace braze {
namespace {

constexpr int kMaxCuts = 3;
/// The chunks of a reduction do not depend on the thread count, so neither does its result.
constexpr double kLeastChunks = 4;
/// Adjacent columns are reduced together, so about this many count as one row.
constexpr double kColumnsPerRow = 32;

constexpr std::int64_t kLeastBlockRows = 8;
constexpr std::int64_t kUsualBlockRows = 16;
/// Each block leaves a row of results, so it may grow by this much to reach kLongBlockRows.
constexpr std::int64_t kBlockGrowth = 4;
constexpr std::int64_t kLongBlockRows = 64;

/// A divisor of `rows` that leaves enough blocks, each small enough for the cache.
std::optional<std::int64_t> block_rows(std::int64_t rows, double columns, const Tuning& tuning) {
  const auto fitting = static_cast<std::int64_t>(tuning.chunk_elements / columns);
  const std::int64_t grown = std::clamp(kBlockGrowth * fitting, kUsualBlockRows, kLongBlockRows);
  const std::int64_t most =
      std::min(std::max(fitting, grown), rows / static_cast<std::int64_t>(tuning.enough_rows));
  for (std::int64_t block = most; block >= std::max(kLeastBlockRows, most / 4); --block) {
    if (rows % block == 0) return block;
  }
  return std::nullopt;
}

template <class T>
std::vector<T> without(std::vector<T> list, const std::vector<int>& ascending) {
  for (const auto& k : std::views::reverse(ascending)) list.erase(list.begin() + k);
  return list;
}

}  // namespace

StageWriter::Domain StageWriter::whole(const Shape& shape, AxisOrder order) {
  return {Position(shape.size()), shape, std::vector(shape.size(), Loop::Kind::Parallel),
          std::move(order)};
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

  for (const Inliner::Seam& seam : inliner.seams()) {
    const auto uses_seam = [&](const Expr& index) { return index.uses(seam.variable); };
    const auto axis = std::ranges::find_if(position, uses_seam) - position.begin();
    if (cuts == 0 || domain.kinds[axis] != Loop::Kind::Parallel) continue;
    Domain before = domain;
    Domain after = domain;
    before.extents[axis] = seam.at;
    after.start[axis] += seam.at;
    after.extents[axis] = domain.extents[axis] - seam.at;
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

  AxisOrder moving = domain.order;
  std::erase_if(moving, [&](int axis) { return shape[axis] == 1; });
  const auto is_reduced = [&](int axis) { return domain.kinds[axis] == Loop::Kind::Reduce; };
  const double results = estimates_.elements(target.type.shape);
  const double elements = estimates_.elements(shape);
  const bool by_columns = !moving.empty() && !is_reduced(moving.back());
  const bool is_long = elements >= kLeastChunks * tuning_.chunk_elements;
  if (tuning_.blocks_columns && by_columns && is_long &&
      std::ranges::is_partitioned(moving, is_reduced)) {
    const std::span axes(moving.begin(), std::ranges::partition_point(moving, is_reduced));
    Expr rows = 1;
    for (const int axis : axes) rows *= shape[axis];
    if (const auto block = block_rows(rows.as_constant().value_or(0), results, tuning_)) {
      reduce_in_chunks(id, target, domain, axes, *block);
      return;
    }
  }
  if (results / (by_columns ? kColumnsPerRow : 1) < tuning_.few_rows && is_long) {
    // Each chunk leaves a copy of the results, which should be a small part of what it reads.
    const double chunk_elements = std::max(tuning_.chunk_elements, kColumnsPerRow * results);
    // The outermost axis that is long enough, so that each chunk is a long run of memory.
    for (const int axis : moving) {
      const double extent = estimates_.size(shape[axis]);
      const double chunk = std::max(std::ceil(chunk_elements * extent / elements), 1.0);
      if (!is_reduced(axis) || extent < kLeastChunks * chunk) continue;
      reduce_in_chunks(id, target, domain, {&axis, 1}, static_cast<std::int64_t>(chunk));
      return;
    }
  }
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
  const Expr row_size = product(target.type.shape);
  const bool frozen = program_.buffers[target.buffer].is_frozen();
  const TensorRef row{
      static_cast<BufferId>(program_.buffers.size()), 0, target.type,
      dense_strides(target.type.shape, order_of(target.type.shape, target.strides, estimates_))};
  program_.buffers.push_back({frozen ? Buffer::Kind::Frozen : Buffer::Kind::Temporary,
                              0,
                              {node.type.dtype, {rows * row_size}},
                              {1}});
  const auto row_at = [&](const Expr& index) {
    TensorRef result = row;
    result.offset = index * row_size;
    return result;
  };
  /// The domain with one more axis, outermost, that counts chunks.
  const auto by_chunk = [](Domain inner, const Expr& count, Loop::Kind kind) {
    inner.order.insert(inner.order.begin(), static_cast<int>(inner.extents.size()));
    inner.start.emplace_back(0);
    inner.extents.push_back(count);
    inner.kinds.push_back(kind);
    return inner;
  };

  const int tag = tags_++;
  Domain part = domain;
  part.extents[axis] = chunk;
  // Never cut: a seam's variable may be the chunk's, which is no axis of the source.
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
  const int tag = tags_++;
  write(domain, node.origin, [&](Inliner& inliner, const Position& position) {
    const InstrId running =
        inliner.builder().add({.kind = Instr::Kind::Scan,
                               .dtype = node.type.dtype,
                               .operands = {inliner.element(node.inputs[0], position)},
                               .op = scan.op});
    inliner.access({.kind = Instr::Kind::Store, .operands = {running}, .tag = tag}, target,
                   position);
  });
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

}  // namespace braze
