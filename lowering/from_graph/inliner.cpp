#include "lowering/from_graph/inliner.h"

#include "lowering/ir/layout.h"

namespace braze::lowering {

InstrId Inliner::element(NodeId id, const Position& position, InstrId predicate) {
  if (const auto& location = locations_[id]) {
    return access({.kind = Instr::Kind::Load, .predicate = predicate}, *location, position);
  }
  const std::tuple key(id, predicate, to_string(position));
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const Node& node = graph_[id];
  if (!node.inputs.empty() && !is_view(node)) origins_.insert(node.origin);
  const InstrId result = compute(node, position, predicate);
  known_.emplace(key, result);
  return result;
}

InstrId Inliner::access(Instr instr, const TensorRef& tensor, const Position& position) {
  instr.dtype = tensor.type.dtype;
  instr.buffer = tensor.buffer;
  instr.expr = offset_of(tensor, position);
  return builder_.add(std::move(instr));
}

IndexMap Inliner::resolve(const IndexMap& map, std::span<const NodeId> index_operands,
                          const Position& position, InstrId predicate) {
  const auto replacement = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == AtomKind::Axis) return position[atom.id];
    if (atom.kind != AtomKind::Value) return std::nullopt;
    const InstrId read = element(index_operands[atom.id], position, predicate);
    const InstrId clamped = builder_.add({.kind = Instr::Kind::Clamp,
                                          .dtype = DType::I64,
                                          .operands = {read},
                                          .expr = atom.extent()});
    return Expr::variable(AtomKind::Value, clamped, atom.extent());
  };
  IndexMap resolved = map;
  for (Expr& index : resolved.indices) index = index.substitute(replacement);
  for (Expr& condition : resolved.conditions) condition = condition.substitute(replacement);
  // An axis that is empty at run time has no element to clamp to.
  for (const Expr& index : map.indices) {
    index.for_each_variable([&](const Atom& atom) {
      if (atom.kind == AtomKind::Value) resolved.conditions.push_back(atom.extent() - 1);
    });
  }
  return resolved;
}

InstrId Inliner::compute(const Node& node, const Position& position, InstrId predicate) {
  const DType dtype = node.type.dtype;
  if (const auto* literal = node.as<node::Literal>())
    return builder_.constant(literal->value, dtype);
  if (const auto* index = node.as<node::Index>()) {
    return builder_.add(
        {.kind = Instr::Kind::Index, .dtype = dtype, .expr = at_position(index->value, position)});
  }
  if (node.as<node::Reindex>() != nullptr) return reindex(node, position, predicate);
  if (node.as<node::Concat>() != nullptr) return concat(node, position, predicate);
  const auto* pointwise = node.as<node::Pointwise>();
  ensure(pointwise != nullptr, "a node that must be in memory is not");
  std::vector<InstrId> operands;
  for (const NodeId input : node.inputs) operands.push_back(element(input, position, predicate));
  return builder_.apply(pointwise->op, dtype, std::move(operands));
}

InstrId Inliner::reindex(const Node& node, const Position& position, InstrId predicate) {
  const auto& settings = *node.as<node::Reindex>();
  const IndexMap map =
      resolve(settings.map, std::span(node.inputs).subspan(1), position, predicate);
  const InstrId applies = builder_.guard(predicate, map.conditions);
  const InstrId value = element(node.inputs[0], map.indices, applies);
  if (applies == predicate) return value;
  const DType dtype = node.type.dtype;
  const InstrId fill = builder_.constant(convert(settings.fill, dtype), dtype);
  return builder_.apply(Op::Where, dtype, {applies, value, fill});
}

InstrId Inliner::concat(const Node& node, const Position& position, InstrId predicate) {
  const int axis = node.as<node::Concat>()->axis;
  const Expr& index = position[axis];
  std::optional<InstrId> result;
  Expr end;
  for (std::size_t k = 0; k < node.inputs.size(); ++k) {
    const Expr start = end;
    end += graph_[node.inputs[k]].type.shape[axis];
    if (provably_lt(index, start) || provably_le(end, index)) continue;
    std::vector<Expr> inside;
    if (k > 0) inside.push_back(index - start);
    if (k + 1 < node.inputs.size()) inside.push_back(end - 1 - index);
    const InstrId applies = builder_.guard(predicate, inside);
    Position in_part = position;
    in_part[axis] = index - start;
    const InstrId value = element(node.inputs[k], in_part, applies);
    if (result) note_boundary(index, start);
    result = result ? builder_.apply(Op::Where, node.type.dtype, {applies, value, *result}) : value;
  }
  return result ? *result : builder_.constant(convert(0.0, node.type.dtype), node.type.dtype);
}

void Inliner::note_boundary(const Expr& index, const Expr& boundary) {
  index.for_each_variable([&](const Atom& atom) {
    if (atom.kind != AtomKind::Loop) return;
    const Expr variable = Expr::from_atom(atom);
    const Expr at = boundary - (index - variable);
    if (at.uses(AtomKind::Loop) || at.uses(AtomKind::Value)) return;
    if (provably_lt(0, at) && provably_lt(at, atom.extent())) boundaries_.push_back({variable, at});
  });
}

}  // namespace braze::lowering
