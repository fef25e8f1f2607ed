// Proofs of inequalities, by replacing one atom after another with a bound of it.
#include <algorithm>

#include "graph/expr/terms.h"
#include "support/error.h"

namespace braze::graph {
namespace {

bool has_position(const Expr& expr) {
  return expr.uses(AtomKind::Axis) || expr.uses(AtomKind::Loop) || expr.uses(AtomKind::Value);
}

int depth_of(const Atom& atom) {
  if (atom.is_variable()) return 0;
  int deepest = 0;
  for (const Expr* operand : {&atom.left, &atom.right}) {
    for (const Term& term : operand->terms()) {
      for (const AtomPtr& inner : term.factors) deepest = std::max(deepest, depth_of(*inner));
    }
  }
  return deepest + 1;
}

/// An atom's bounds mention only atoms of lower priority, which may then still cancel.
std::pair<bool, int> priority(const Atom& atom) {
  if (atom.is_variable()) return {atom.kind != AtomKind::Symbol, 0};
  return {has_position(atom.left) || has_position(atom.right), depth_of(atom)};
}

const Atom& next_to_eliminate(const Expr& expr) {
  const Atom* best = expr.terms().front().factors.front().get();
  auto highest = priority(*best);
  for (const Term& term : expr.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (const auto rank = priority(*atom); rank > highest) {
        best = atom.get();
        highest = rank;
      }
    }
  }
  return *best;
}

/// The largest value over all positions, if the expression grows or falls steadily with each.
std::optional<Expr> largest(Expr expr) {
  while (has_position(expr)) {
    const Atom atom = next_to_eliminate(expr);
    const auto [stride, rest] = factor_out(expr, atom);
    if (!atom.is_variable()) return std::nullopt;
    if (provably_le(0, stride)) {
      expr = rest + stride * (atom.extent() - 1);
    } else if (provably_le(stride, 0)) {
      expr = rest;
    } else {
      return std::nullopt;
    }
  }
  return expr;
}

class Prover {
 public:
  bool nonnegative(const Expr& expr) {
    if (expr.is_constant()) return expr.constant_term() >= 0;
    if (--steps_left_ < 0) return false;
    const Atom& atom = next_to_eliminate(expr);
    const Factored parts = factor_out(expr, atom);
    const bool grows = nonnegative(parts.cofactor);
    const bool falls = !grows && nonnegative(-parts.cofactor);
    const auto holds_at = [&](const Expr& value) {
      return nonnegative(parts.rest + parts.cofactor * value);
    };
    switch (atom.kind) {
      case AtomKind::Symbol:
        return grows && atom.least && holds_at(*atom.least);
      case AtomKind::Min:
      case AtomKind::Max:
        if (atom.kind == AtomKind::Min ? falls : grows) {
          return holds_at(atom.left) || holds_at(atom.right);
        }
        return holds_at(atom.left) && holds_at(atom.right);
      case AtomKind::FloorDiv: {
        const Expr& a = atom.left;
        const Expr& b = atom.right;
        if (!grows && !falls) return false;
        if (grows && nonnegative(a) && holds_at(0)) return true;
        if (falls && has_position(a)) {
          const auto top = largest(a);
          if (top && holds_at(floor_div(*top, b))) return true;
        }
        // b * (a // b) lies in (a - b, a], and an integer above -1 is not negative.
        return nonnegative(parts.cofactor * (grows ? a - b + 1 : a) + b * parts.rest + b - 1) &&
               nonnegative(b - 1);
      }
      default:
        return (falls || holds_at(0)) && (grows || holds_at(atom.extent() - 1));
    }
  }

 private:
  int steps_left_ = 200;  // Each min, max and quotient doubles the cases.
};

}  // namespace

bool provably_le(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_term() <= b.constant_term();
  try {
    return Prover().nonnegative(b - a);
  } catch (const Error&) {
    return false;  // A bound overflowed.
  }
}

Expr min(const Expr& a, const Expr& b) {
  if (provably_le(a, b)) return a;
  if (provably_le(b, a)) return b;
  const auto [first, second] = std::minmax(a, b, ExprLess{});
  return Expr::from_atom({AtomKind::Min, 0, std::nullopt, first, second});
}

Expr max(const Expr& a, const Expr& b) {
  if (provably_le(a, b)) return b;
  if (provably_le(b, a)) return a;
  const auto [first, second] = std::minmax(a, b, ExprLess{});
  return Expr::from_atom({AtomKind::Max, 0, std::nullopt, first, second});
}

}  // namespace braze::graph
