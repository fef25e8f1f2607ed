#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lowering/ir/body_builder.h"

namespace braze::lowering {

using Position = std::vector<Expr>;
/// Where each node's value is, by NodeId, for the nodes that are in memory.
using Locations = std::vector<std::optional<TensorRef>>;

/// Computes single elements of graph nodes in a stage's body, loading those that are in memory.
class Inliner {
 public:
  /// A place where a loop crosses from one part of a Concat to the next.
  struct ConcatBoundary {
    Expr variable;
    Expr at;
  };

  Inliner(const Graph& graph, const Locations& locations) : graph_(graph), locations_(locations) {}

  /// Where `predicate` is false, the position may be out of range and the result is unspecified.
  InstrId element(NodeId id, const Position& position, InstrId predicate = kAlways);
  /// `map` at `position`, with its index operands read there.
  IndexMap resolve(const IndexMap& map, std::span<const NodeId> index_operands,
                   const Position& position, InstrId predicate);
  /// Adds an instruction that accesses `tensor` at `position`.
  InstrId access(Instr instr, const TensorRef& tensor, const Position& position);

  BodyBuilder& builder() { return builder_; }
  [[nodiscard]] const std::vector<ConcatBoundary>& boundaries() const { return boundaries_; }
  [[nodiscard]] const std::set<int>& origins() const { return origins_; }

 private:
  InstrId compute(const Node& node, const Position& position, InstrId predicate);
  InstrId reindex(const Node& node, const Position& position, InstrId predicate);
  InstrId concat(const Node& node, const Position& position, InstrId predicate);
  void note_boundary(const Expr& index, const Expr& boundary);

  const Graph& graph_;
  const Locations& locations_;
  BodyBuilder builder_;
  std::map<std::tuple<NodeId, InstrId, std::string>, InstrId> known_;
  std::vector<ConcatBoundary> boundaries_;
  std::set<int> origins_;
};

}  // namespace braze::lowering
