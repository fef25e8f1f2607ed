#pragma once

// What the files that implement Expr share.
#include "graph/expr/expr.h"

namespace braze::graph {

using AtomPtr = std::shared_ptr<const Atom>;
using Factors = std::vector<AtomPtr>;

std::strong_ordering structural_order(const Atom& a, const Atom& b);

struct AtomLess {
  bool operator()(const AtomPtr& a, const AtomPtr& b) const { return structural_order(*a, *b) < 0; }
};

/// expr = cofactor * atom + rest.
struct Factored {
  Expr cofactor;
  Expr rest;
};
Factored factor_out(const Expr& expr, const Atom& atom);

/// Only an empty tensor has a divisor of 0, and nothing reads that quotient.
inline std::int64_t floor_div_constants(std::int64_t a, std::int64_t b) {
  return b <= 0 ? 0 : (a / b) - (a % b < 0 ? 1 : 0);
}

}  // namespace braze::graph
