// Floor division, simplified with the ranges that variables carry.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "graph/expr/terms.h"

namespace braze::graph {
namespace {

/// a = quotient * b + remainder.
struct Division {
  Expr quotient;
  Expr remainder;
};

Term leading_term(const Expr& expr) {
  if (expr.is_constant()) return {expr.constant_term(), {}};
  return *std::ranges::max_element(expr.terms(), {},
                                   [](const Term& term) { return term.factors.size(); });
}

std::optional<Term> divide_term(const Term& a, const Term& b) {
  if (a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors, AtomLess{})) return std::nullopt;
  Term quotient{a.coefficient / b.coefficient, {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors),
                              AtomLess{});
  return quotient;
}

/// Polynomial long division. Stopping early is harmless: the identity holds after every round.
Division divide(const Expr& a, const Expr& b) {
  constexpr int kMaxRounds = 8;
  const Term lead = leading_term(b);
  Division result{0, a};
  for (int round = 0; round < kMaxRounds; ++round) {
    std::vector<Term> terms;
    for (const Term& term : result.remainder.terms()) {
      if (auto quotient = divide_term(term, lead)) terms.push_back(std::move(*quotient));
    }
    const std::int64_t whole =
        b.is_constant() ? floor_div_constants(result.remainder.constant_term(), lead.coefficient)
                        : 0;
    const Expr step = Expr::from_terms(std::move(terms), whole);
    if (step == 0) break;
    result = {result.quotient + step, result.remainder - step * b};
  }
  return result;
}

/// The quotient, if the remainder is the same few multiples of b away from [0, b) everywhere.
std::optional<Expr> known_quotient(const Division& division, const Expr& b) {
  const Expr& remainder = division.remainder;
  if (provably_le(0, remainder)) {
    if (provably_lt(remainder, b)) return division.quotient;
  } else if (provably_lt(remainder, 0) && provably_le(-b, remainder)) {
    return division.quotient - 1;
  }
  return std::nullopt;
}

/// Factors of b by which a dividend might split into a multiple and a smaller rest.
std::vector<Expr> slice_candidates(const Expr& a, const Expr& b) {
  std::vector<Expr> candidates;
  if (b.terms().size() + (b.constant_term() != 0 ? 1 : 0) == 1) {
    const Term divisor = leading_term(b);
    for (const Term& term : a.terms()) {
      Term common{std::gcd(term.coefficient, divisor.coefficient), {}};
      std::ranges::set_intersection(term.factors, divisor.factors,
                                    std::back_inserter(common.factors), AtomLess{});
      candidates.push_back(Expr::from_terms({std::move(common)}, 0));
    }
  }
  std::erase_if(candidates, [&](const Expr& factor) { return factor == 1 || factor == b; });
  return candidates;
}

}  // namespace

std::optional<Expr> exact_div(const Expr& a, const Expr& b) {
  if (b.is_constant() && b.constant_term() <= 0) return std::nullopt;
  Division division = divide(a, b);
  return division.remainder == 0 ? std::optional(std::move(division.quotient)) : std::nullopt;
}

Expr floor_div(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  if (b.is_constant() && (a.is_constant() || b.constant_term() <= 0)) {
    return floor_div_constants(a.constant_term(), b.constant_term());
  }
  const Division division = divide(a, b);
  const auto& [quotient, remainder] = division;
  if (remainder == 0) return quotient;
  if (auto known = known_quotient(division, b)) return *known;

  // (g * high + low) // (g * m) is high // m when low is in [0, g).
  for (const Expr& factor : slice_candidates(remainder, b)) {
    const auto high = known_quotient(divide(remainder, factor), factor);
    const auto rest = exact_div(b, factor);
    if (high && rest) return quotient + floor_div(*high, *rest);
  }

  const std::int64_t shift = remainder.constant_term();
  const Expr unshifted = remainder - shift;
  if (const Atom* inner = unshifted.as_atom(); inner && inner->kind == AtomKind::FloorDiv) {
    return quotient + floor_div(inner->left + inner->right * shift, inner->right * b);
  }
  return quotient + Expr::from_atom({AtomKind::FloorDiv, 0, std::nullopt, remainder, b});
}

Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + b - 1, b); }
Expr mod(const Expr& a, const Expr& b) { return a - b * floor_div(a, b); }

}  // namespace braze::graph
