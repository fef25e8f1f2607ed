// Sums of products: their canonical form, arithmetic and text.
#include "graph/expr/expr.h"

#include <algorithm>
#include <iterator>

#include "graph/expr/terms.h"
#include "support/error.h"

namespace braze::graph {
namespace {

constexpr std::string_view kOverflow = "a size or index does not fit in 64 bits";

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorKind::Unsupported, kOverflow);
  return sum;
}

std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail(ErrorKind::Unsupported, kOverflow);
  return result;
}

std::strong_ordering order_of(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(
      a.begin(), a.end(), b.begin(), b.end(),
      [](const AtomPtr& x, const AtomPtr& y) { return structural_order(*x, *y); });
}

Term multiply(const Term& a, const Term& b) {
  Term result{checked_mul(a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(result.factors), AtomLess{});
  return result;
}

std::int64_t evaluate_atom(const Atom& atom, std::span<const std::int64_t> symbols) {
  if (atom.is_variable()) {
    ensure(atom.kind == AtomKind::Symbol && static_cast<std::size_t>(atom.id) < symbols.size(),
           "a variable of an expression has no value");
    return symbols[atom.id];
  }
  const std::int64_t a = atom.left.evaluate(symbols);
  const std::int64_t b = atom.right.evaluate(symbols);
  if (atom.kind == AtomKind::FloorDiv) return floor_div_constants(a, b);
  return atom.kind == AtomKind::Min ? std::min(a, b) : std::max(a, b);
}

/// Nothing if the atom stays as it is, which saves simplifying it again.
std::optional<Expr> substitute_atom(
    const Atom& atom, const std::function<std::optional<Expr>(const Atom&)>& replacement) {
  if (atom.is_variable()) return replacement(atom);
  const Expr a = atom.left.substitute(replacement);
  const Expr b = atom.right.substitute(replacement);
  if (a == atom.left && b == atom.right) return std::nullopt;
  if (atom.kind == AtomKind::FloorDiv) return floor_div(a, b);
  return atom.kind == AtomKind::Min ? min(a, b) : max(a, b);
}

std::string atom_text(const Atom& atom) {
  const auto kind = static_cast<int>(atom.kind);
  if (atom.is_variable()) return fmt::format("{}{}", std::string_view("sajv")[kind], atom.id);
  const char* extreme = atom.kind == AtomKind::Min ? "min" : "max";
  return fmt::format("{}({}, {})", atom.kind == AtomKind::FloorDiv ? "div" : extreme,
                     to_string(atom.left), to_string(atom.right));
}

}  // namespace

std::strong_ordering structural_order(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (const auto order = a.kind <=> b.kind; order != 0) return order;
  if (const auto order = a.id <=> b.id; order != 0) return order;
  if (const auto order = structural_order(a.left, b.left); order != 0) return order;
  return structural_order(a.right, b.right);
}

std::strong_ordering structural_order(const Expr& a, const Expr& b) {
  if (const auto order = a.constant_ <=> b.constant_; order != 0 || a.terms_ == b.terms_) {
    return order;
  }
  const auto x = a.terms();
  const auto y = b.terms();
  return std::lexicographical_compare_three_way(
      x.begin(), x.end(), y.begin(), y.end(), [](const Term& s, const Term& t) {
        const auto order = s.coefficient <=> t.coefficient;
        return order != 0 ? order : order_of(s.factors, t.factors);
      });
}

bool operator==(const Expr& a, const Expr& b) { return structural_order(a, b) == 0; }

Expr Expr::symbol(int id, std::optional<std::int64_t> least) {
  return from_atom({AtomKind::Symbol, id, least, {}, {}});
}

Expr Expr::variable(AtomKind kind, int id, const Expr& extent) {
  return extent == 1 ? Expr() : from_atom({kind, id, std::nullopt, extent, {}});
}

Expr Expr::from_atom(Atom atom) {
  return from_terms({{1, {std::make_shared<const Atom>(std::move(atom))}}}, 0);
}

Expr Expr::from_terms(std::vector<Term> terms, std::int64_t constant) {
  std::ranges::sort(
      terms, [](const Term& a, const Term& b) { return order_of(a.factors, b.factors) < 0; });
  Expr result = constant;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      result.constant_ = checked_add(result.constant_, term.coefficient);
    } else if (!merged.empty() && order_of(merged.back().factors, term.factors) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return result;
}

std::span<const Term> Expr::terms() const {
  return is_constant() ? std::span<const Term>() : std::span<const Term>(*terms_);
}

std::optional<std::int64_t> Expr::as_constant() const {
  return is_constant() ? std::optional(constant_) : std::nullopt;
}

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Expr operator+(const Expr& a, const Expr& b) {
  Expr sum = a.is_constant() ? b : a;
  sum.constant_ = checked_add(a.constant_, b.constant_);
  if (a.is_constant() || b.is_constant()) return sum;
  std::vector<Term> terms = *a.terms_;
  terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
  return Expr::from_terms(std::move(terms), sum.constant_);
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) terms.push_back(multiply(x, y));
    if (b.constant_ != 0) terms.push_back(multiply(x, {b.constant_, {}}));
  }
  if (a.constant_ != 0) {
    for (const Term& y : b.terms()) terms.push_back(multiply({a.constant_, {}}, y));
  }
  return Expr::from_terms(std::move(terms), checked_mul(a.constant_, b.constant_));
}

std::int64_t Expr::evaluate(std::span<const std::int64_t> symbols) const {
  std::int64_t sum = constant_;
  for (const Term& term : terms()) {
    std::int64_t value = term.coefficient;
    for (const AtomPtr& atom : term.factors)
      value = checked_mul(value, evaluate_atom(*atom, symbols));
    sum = checked_add(sum, value);
  }
  return sum;
}

Expr Expr::substitute(const std::function<std::optional<Expr>(const Atom&)>& replacement) const {
  Expr changed;
  std::vector<Term> untouched;
  for (const Term& term : terms()) {
    Term kept{term.coefficient, {}};
    Expr replaced = 1;
    for (const AtomPtr& atom : term.factors) {
      if (const auto value = substitute_atom(*atom, replacement)) {
        replaced *= *value;
      } else {
        kept.factors.push_back(atom);
      }
    }
    if (kept.factors.size() == term.factors.size()) {
      untouched.push_back(std::move(kept));
    } else {
      changed += replaced * from_terms({std::move(kept)}, 0);
    }
  }
  if (untouched.size() == terms().size()) return *this;
  return changed + from_terms(std::move(untouched), constant_);
}

Expr Expr::substitute(const Expr& variable, const Expr& value) const {
  const Atom* target = variable.as_atom();
  if (target == nullptr) return *this;
  return substitute([&](const Atom& atom) {
    return structural_order(atom, *target) == 0 ? std::optional(value) : std::nullopt;
  });
}

void Expr::for_each_variable(const std::function<void(const Atom&)>& visit) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_variable()) {
        visit(*atom);
      } else {
        atom->left.for_each_variable(visit);
        atom->right.for_each_variable(visit);
      }
    }
  }
}

bool Expr::uses(const Expr& variable) const {
  const Atom* target = variable.as_atom();
  if (target == nullptr) return false;
  bool found = false;
  for_each_variable([&](const Atom& atom) { found |= structural_order(atom, *target) == 0; });
  return found;
}

bool Expr::uses(AtomKind kind) const {
  bool found = false;
  for_each_variable([&](const Atom& atom) { found |= atom.kind == kind; });
  return found;
}

std::optional<Expr> Expr::stride_along(const Expr& variable) const {
  const Atom* target = variable.as_atom();
  if (target == nullptr) return Expr();
  const auto [stride, rest] = factor_out(*this, *target);
  if (stride.uses(variable) || rest.uses(variable)) return std::nullopt;
  return stride;
}

Factored factor_out(const Expr& expr, const Atom& atom) {
  std::vector<Term> with;
  std::vector<Term> without;
  for (Term term : expr.terms()) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const AtomPtr& factor) { return structural_order(*factor, atom) == 0; });
    if (found == term.factors.end()) {
      without.push_back(std::move(term));
    } else {
      term.factors.erase(found);
      with.push_back(std::move(term));
    }
  }
  return {Expr::from_terms(std::move(with), 0),
          Expr::from_terms(std::move(without), expr.constant_term())};
}

bool is_empty(std::span<const Expr> shape) { return std::ranges::count(shape, Expr(0)) > 0; }

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Expr numel(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result *= factor;
  return result;
}

std::vector<Expr> axes_of(std::span<const Expr> shape) {
  std::vector<Expr> axes;
  for (const Expr& extent : shape)
    axes.push_back(Expr::axis(static_cast<int>(axes.size()), extent));
  return axes;
}

std::vector<Expr> row_major_strides(std::span<const Expr> shape) {
  std::vector<Expr> strides(shape.size(), 1);
  for (std::size_t k = shape.size(); k > 1; --k) strides[k - 2] = strides[k - 1] * shape[k - 1];
  return strides;
}

Expr linear_offset(std::span<const Expr> indices, std::span<const Expr> strides) {
  ensure(indices.size() == strides.size(), "{} indices for {} strides", indices.size(),
         strides.size());
  Expr offset;
  for (std::size_t k = 0; k < indices.size(); ++k) offset += indices[k] * strides[k];
  return offset;
}

std::vector<Expr> unflatten(const Expr& flat, std::span<const Expr> shape) {
  const std::vector<Expr> strides = row_major_strides(shape);
  std::vector<Expr> coordinates;
  Expr outer;  // Each coordinate takes off what the next outer one adds, so strides telescope.
  for (std::size_t k = 0; k < shape.size(); ++k) {
    const Expr quotient = shape[k] == 1 ? outer : floor_div(flat, strides[k]);
    coordinates.push_back(quotient - outer * shape[k]);
    outer = quotient;
  }
  return coordinates;
}

std::string to_string(const Expr& expr) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const Factors& factors) {
    std::string term = fmt::format("{}", coefficient);
    if (coefficient < 0) {
      text += text.empty() ? "-" : " - ";
      term.erase(0, 1);
    } else if (!text.empty()) {
      text += " + ";
    }
    if (term == "1" && !factors.empty()) term.clear();
    for (const AtomPtr& atom : factors) term += (term.empty() ? "" : "*") + atom_text(*atom);
    text += term;
  };
  for (const Term& term : expr.terms()) append(term.coefficient, term.factors);
  if (expr.constant_term() != 0 || text.empty()) append(expr.constant_term(), {});
  return text;
}

std::string to_string(std::span<const Expr> list) {
  std::string text;
  for (const Expr& expr : list) text += (text.empty() ? "" : ", ") + to_string(expr);
  return "[" + text + "]";
}

}  // namespace braze::graph
