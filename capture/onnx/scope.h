#pragma once

#include <set>

#include "capture/aten/arguments.h"
#include "capture/onnx/evaluator.h"
#include "capture/onnx/importer.h"
#include "capture/values/nested.h"

namespace braze::capture::onnx {

using namespace aten;

class Scope;

/// One import of a model: its graph, its weights and its limits.
class Import {
 public:
  /// `work` is shared with earlier attempts.
  Import(const OnnxModel& model, const OnnxRequest& request, std::int64_t& work);
  Import(const Import&) = delete;
  Import& operator=(const Import&) = delete;

  const OnnxModel& model;
  const OnnxRequest& request;
  Builder builder;
  Sizes sizes;
  int depth = 0;  ///< Of subgraphs and functions.

  Value argument(const OnnxPort& port, const Shape& shape);
  Value weight(const OnnxTensor& tensor);
  Value seed();
  [[nodiscard]] std::optional<Elements> elements_of(const node::Input& input) const;
  /// Has each call read a value off the data, and take its elements as symbols.
  Elements read_at_run_time(Value x);
  /// Counts work towards a limit, so that no file keeps an import busy for long.
  void spend(std::int64_t work);
  /// Refuses a value of the whole graph that would need too much memory.
  void check_memory(Value x);

  /// The graph so far, with these results.
  [[nodiscard]] ClosedGraph closed(const Values& results) const;

 private:
  std::vector<std::string> arguments_;
  std::vector<std::optional<Tensor>> weights_;
  std::vector<bool> is_constant_;  ///< By node.
  std::int64_t weight_bytes_ = 0;
  std::set<const char*> counted_;  ///< The weights among those bytes.
  std::int64_t constant_bytes_ = 0;
  std::int64_t& work_;
  int host_calls_ = 0;
};

/// Where nodes are added: the whole graph, or the subgraph of a branch or a loop.
class Scope {
 public:
  explicit Scope(Import& import);
  Scope(Scope& outer, Nested& nested);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  Import& import;
  Builder& builder;
  Importer aten;
  std::set<NodeId> checked;  ///< The conditions that have an Assert.

  [[nodiscard]] bool is_whole_graph() const { return outer_ == nullptr; }
  /// A value of this scope or of one around it, as this one sees it.
  Value adopt(Value x);
  /// Its elements, if constants and sizes give them, or else null.
  const Elements* known(Value x) { return evaluator_.find(x); }
  /// Its elements in any case. Those that depend on data are read at run time.
  const Elements& needed(Value x);

 private:
  Scope(Import& import, Scope* outer, Nested* nested);
  [[nodiscard]] std::optional<Value> source_of(Value x) const;
  std::optional<Elements> of_input(Value x);

  Scope* outer_;
  Nested* nested_;
  Evaluator evaluator_;
  int depth_ = 0;
};

}  // namespace braze::capture::onnx
