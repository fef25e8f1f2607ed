#pragma once

#include <functional>

#include "capture/values/axes.h"

namespace braze::capture::aten {

/// Builds a subgraph. Its inputs are its parameters, and then the values that it has captured.
class Nested {
 public:
  explicit Nested(const Builder& outer);
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;

  [[nodiscard]] Builder& builder() { return builder_; }
  /// All come before any capture.
  Value parameter(const TensorType& type);
  Values parameters_like(const Values& values);
  /// A value of the graph around it, as the subgraph sees it.
  Value capture(Value outer);
  [[nodiscard]] const Values& captured() const { return captured_; }
  /// What an input of the subgraph has captured, unless it is a parameter.
  [[nodiscard]] std::optional<Value> source_of(const node::Input& input) const;
  Subgraph finish(const Values& outputs);

 private:
  Builder builder_;
  Values captured_;
  int parameters_ = 0;
};

/// The results of a For. `body` gets the carried values and then a slice of each scanned one.
Values for_loop(const Values& carried, const Values& scanned, bool reverse,
                const std::function<Values(Nested&, const Values&)>& body);

/// The results of a While. `body` has parameters like `carried`, and `next` are their next values.
/// It runs while the first, a count, is below `limit`, and the second has a true element.
Values while_loop(const Values& carried, Value limit, Nested& body, const Values& next);

}  // namespace braze::capture::aten
