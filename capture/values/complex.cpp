#include "capture/values/complex.h"

namespace braze::capture::aten {
namespace {

/// Where the parts are views of one tensor that differ only by a step along one axis, their pairs
/// are a view of it too, and need no copy.
std::optional<Value> as_one_view(Complex z) {
  const Node real = z.real.node();
  const Node imag = z.imag.node();
  if (!is_view(real) || !is_view(imag) || real.inputs != imag.inputs || real.type != imag.type)
    return std::nullopt;
  IndexMap map = real.as<node::Reindex>()->map;
  for (std::size_t k = 0; k < map.indices.size(); ++k) {
    const Expr step = imag.as<node::Reindex>()->map.indices[k] - map.indices[k];
    if (!step.is_constant()) return std::nullopt;
    map.indices[k] += step * Expr::axis(z.real.rank(), 2);
  }
  return reindex({z.real.builder, real.inputs[0]}, joined(real.type.shape, {2}), map);
}

}  // namespace

Value to_pairs(Complex z) {
  if (const auto view = as_one_view(z)) return *view;
  const int last = z.real.rank();
  return z.real.builder->concat({unsqueeze(z.real, last), unsqueeze(z.imag, last)}, last);
}

Complex from_pairs(Value x) { return {select(x, x.rank() - 1, 0), select(x, x.rank() - 1, 1)}; }

}  // namespace braze::capture::aten
