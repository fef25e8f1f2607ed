#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "braze/traced.h"
#include "capture/aten/arguments.h"
#include "graph/ir/closed_graph.h"

namespace braze::capture {

/// One run of a C++ function that makes a graph. While it lives, it is its thread's current one.
///
/// Each extent of a value is a constant or else at least 2, so broadcasting is decided for good.
class Trace {
 public:
  explicit Trace(bool freezes_weights);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  static Trace& current();
  [[nodiscard]] Builder& builder() { return builder_; }
  [[nodiscard]] Importer& importer() { return importer_; }

  /// All arguments come before any weight.
  Traced argument(TensorType type, Strides strides);
  Traced weight(const Tensor& tensor);
  ClosedGraph finish(std::span<const Traced> results) &&;

  static Traced wrap(Value value);
  static Value value_of(const Traced& traced);
  static Size wrap(const Expr& expr);
  static Expr expr_of(Size size);

  /// These answer for this call, and guard the graph against any other answer.
  bool is_at_most(const Expr& a, const Expr& b);
  bool are_equal(const Expr& a, const Expr& b);
  /// `extent` as the extent of a new value: a constant, if it is now below 2.
  Expr settled(const Expr& extent);
  /// The shape that both broadcast to. `op` is for the error if there is none.
  Shape common_shape(std::string_view op, const Shape& a, const Shape& b);

  /// The first result of an ATen op, which has this type.
  Traced lower(const std::string& op, std::vector<Argument> arguments, TensorType result);
  /// Such as "f32[2, 3]", with this call's sizes.
  [[nodiscard]] std::string describe(Value value) const;
  [[nodiscard]] std::string describe(const Shape& shape) const;

 private:
  bool is_not_negative(const Expr& margin);

  Trace* outer_;
  std::uint64_t id_;
  bool freezes_weights_;
  Builder builder_;
  Importer importer_{builder_, {}};
  ClosedGraph closed_;
  std::vector<Expr> sizes_;
  std::map<const DLTensor*, Value> weights_;
};

Argument as_argument(const Traced& traced);
Argument as_argument(const std::optional<Traced>& traced);

/// `axis` counted from the start. One that is out of range is an error that names `op`.
int checked_axis(std::string_view op, int axis, int rank);

}  // namespace braze::capture
