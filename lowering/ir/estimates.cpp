#include "lowering/ir/estimates.h"

#include <algorithm>
#include <cmath>

namespace braze::lowering {
namespace {

/// A size that is dynamic is often tiny on the first call only.
constexpr std::int64_t kLeastDynamicSize = 16;

/// In floating point, so that no guess overflows. Variables are 0, except `one`.
double guess(const Expr& expr, std::span<const std::int64_t> sizes, const Atom* one) {
  auto sum = static_cast<double>(expr.constant_term());
  for (const Term& term : expr.terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) {
      if (atom->kind == AtomKind::Symbol) {
        value *= static_cast<double>(sizes[atom->id]);
      } else if (atom->is_variable()) {
        value *= one != nullptr && atom->kind == one->kind && atom->id == one->id ? 1 : 0;
      } else {
        const double a = guess(atom->left, sizes, one);
        const double b = guess(atom->right, sizes, one);
        const double extreme = atom->kind == AtomKind::Min ? std::min(a, b) : std::max(a, b);
        value *= atom->kind == AtomKind::FloorDiv ? std::floor(a / std::max(b, 1.0)) : extreme;
      }
    }
    sum += value;
  }
  return sum;
}

}  // namespace

Estimates::Estimates(std::vector<std::int64_t> hints) : sizes_(std::move(hints)) {
  for (std::int64_t& size : sizes_) size = std::max(size, kLeastDynamicSize);
}

double Estimates::size(const Expr& expr) const {
  return std::max(guess(expr, sizes_, nullptr), 1.0);
}

double Estimates::elements(const Shape& shape) const {
  double count = 1;
  for (const Expr& extent : shape) count *= size(extent);
  return count;
}

double Estimates::iterations(std::span<const Loop> loops) const {
  double count = 1;
  for (const Loop& loop : loops) count *= size(loop.extent());
  return count;
}

double Estimates::work(const Kernel& kernel) const {
  double per_row = 0;
  for (const Stage& stage : kernel.stages) per_row += iterations(stage.loops);
  return per_row * iterations(kernel.outer);
}

double Estimates::step(const Expr& offset, const Expr& variable) const {
  return std::abs(guess(offset, sizes_, variable.as_atom()) - guess(offset, sizes_, nullptr));
}

}  // namespace braze::lowering
