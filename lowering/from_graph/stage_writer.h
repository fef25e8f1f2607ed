#pragma once

#include <functional>
#include <vector>

#include "lowering/from_graph/inliner.h"
#include "lowering/ir/layout.h"
#include "lowering/ir/tuning.h"

namespace braze::lowering {

/// Appends kernels of one stage each to a program. Fusion joins them later.
class StageWriter {
 public:
  StageWriter(const Graph& graph, const Locations& locations, const Estimates& estimates,
              const Tuning& tuning, Program& program)
      : graph_(graph),
        locations_(locations),
        estimates_(estimates),
        tuning_(tuning),
        program_(program) {}

  /// Computes every element of a node into `target`.
  void store(NodeId id, const TensorRef& target);
  void reduce(NodeId id, const TensorRef& target);
  void scan(NodeId id, const TensorRef& target);
  /// `target` already holds the base.
  void scatter(NodeId id, const TensorRef& target);
  void check(NodeId id);

  /// The loads that computing a node takes, with offsets in terms of its axes.
  [[nodiscard]] std::vector<Instr> loads_of(NodeId id) const;
  /// The layout that follows that of the largest tensor that computing a node reads.
  [[nodiscard]] AxisOrder natural_order(NodeId id) const;

 private:
  /// A box of positions, and the kind of loop along each axis.
  struct Domain {
    Position start;
    Shape extents;
    std::vector<Loop::Kind> kinds;
    AxisOrder order;
  };
  using Fill = std::function<void(Inliner&, const Position&)>;

  static Domain whole(const Shape& shape, AxisOrder order);
  /// The domain with one more axis, outermost, that counts chunks.
  static Domain by_chunk(Domain inner, const Expr& count, Loop::Kind kind);
  /// For what `target` is made from. It has the same dtype, and is frozen if that is.
  BufferId add_buffer_beside(const TensorRef& target, const Expr& elements);
  /// Adds a kernel, or up to 2^`cuts` if cutting the domain at boundaries removes conditions.
  void write(const Domain& domain, int origin, const Fill& fill, int cuts);
  void write(const Domain& domain, int origin, const Fill& fill);
  /// A chunk is a run of positions along `axes`, which count as one.
  void reduce_in_chunks(NodeId id, const TensorRef& target, Domain domain,
                        std::span<const int> axes, std::int64_t chunk);
  /// Reduces each chunk, scans those totals, and then scans each chunk from the total before it.
  void scan_in_chunks(NodeId id, const TensorRef& target, const Domain& domain, std::int64_t chunk);
  Fill reduction_into(NodeId id, const TensorRef& target, int tag);

  const Graph& graph_;
  const Locations& locations_;
  const Estimates& estimates_;
  Tuning tuning_;
  Program& program_;
  int tags_ = 0;
};

}  // namespace braze::lowering
