#include "graph/ir/storage.h"

namespace braze::graph {

Expr span_of(const Shape& shape, const Strides& strides) {
  Expr span = 1;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    if (shape[k] == 0) return 0;
    span += (shape[k] - 1) * strides[k];
  }
  return span;
}

}  // namespace braze::graph
