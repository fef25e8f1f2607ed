#pragma once

#include <functional>
#include <unordered_map>

#include "capture/onnx/element.h"

namespace braze::capture::onnx {

using Elements = std::vector<Element>;

/// Works out the elements of small values that follow from constants and sizes. ONNX computes
/// shapes in such tensors.
class Evaluator {
 public:
  static constexpr std::int64_t kMostElements = 4096;

  /// `of_input` gives an Input's elements if they are known, and `spend` is told of the work done.
  Evaluator(Sizes& sizes, std::function<std::optional<Elements>(Value)> of_input,
            std::function<void(std::int64_t)> spend)
      : sizes_(sizes), of_input_(std::move(of_input)), spend_(std::move(spend)) {}

  /// In row-major order, or null.
  const Elements* find(Value x);
  void learn(Value x, Elements elements);

 private:
  std::optional<Elements> compute(Value x);
  std::optional<Elements> gather(Value x, const node::Reindex& reindex);
  std::optional<Elements> reduce(Value x, const node::Reduce& reduce);
  std::optional<Elements> concat(Value x, int axis);

  Sizes& sizes_;
  std::function<std::optional<Elements>(Value)> of_input_;
  std::function<void(std::int64_t)> spend_;
  std::unordered_map<NodeId, std::optional<Elements>> found_;
  int depth_ = 0;
};

/// Whether it has a constant shape with at most this many elements.
bool is_small(Value x, std::int64_t most = Evaluator::kMostElements);

}  // namespace braze::capture::onnx
