#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace braze::graph {

struct Atom;
struct Term;

enum class AtomKind : std::uint8_t {
  Symbol,    ///< s0: an integer known at run time, such as a batch size.
  Axis,      ///< a0: a position along an axis of a node's result, in [0, extent).
  Loop,      ///< j0: a loop variable, in [0, extent). With an i, it would hide the type i8.
  Value,     ///< v0: a number read from a tensor, clamped to [0, extent).
  FloorDiv,  ///< Rounds down; the divisor is positive. A remainder is a - b * (a // b).
  Min,
  Max,
};

/// A size or an index: a canonical sum of products of atoms. Variables carry their ranges, so
/// every operation simplifies on the spot, and equal sums compare equal.
class Expr {
 public:
  Expr() = default;
  template <std::integral T>
  Expr(T constant) : constant_(static_cast<std::int64_t>(constant)) {}  // NOLINT(*-explicit-*)

  /// A run-time integer. `least` is a lower bound that the caller guarantees, if there is one.
  static Expr symbol(int id, std::optional<std::int64_t> least = 0);
  /// A variable of kind Axis, Loop or Value. With an extent of 1 it is the constant 0.
  static Expr variable(AtomKind kind, int id, const Expr& extent);
  static Expr axis(int id, const Expr& extent) { return variable(AtomKind::Axis, id, extent); }

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }
  [[nodiscard]] std::optional<std::int64_t> as_constant() const;
  /// The atom that this expression consists of, or null.
  [[nodiscard]] const Atom* as_atom() const;
  [[nodiscard]] std::int64_t constant_term() const { return constant_; }
  [[nodiscard]] std::span<const Term> terms() const;

  /// The value, given every symbol's value by id. It must hold no other variable.
  [[nodiscard]] std::int64_t evaluate(std::span<const std::int64_t> symbols) const;
  /// Replaces, all at once, each symbol or variable for which `replacement` has an answer.
  [[nodiscard]] Expr substitute(
      const std::function<std::optional<Expr>(const Atom&)>& replacement) const;
  [[nodiscard]] Expr substitute(const Expr& variable, const Expr& value) const;
  /// Calls `visit` on every symbol and variable, at any depth, with repeats.
  void for_each_variable(const std::function<void(const Atom&)>& visit) const;
  [[nodiscard]] bool uses(const Expr& variable) const;
  [[nodiscard]] bool uses(AtomKind kind) const;
  /// The change per unit of `variable`, if that is the same for all its values.
  [[nodiscard]] std::optional<Expr> stride_along(const Expr& variable) const;

  Expr& operator+=(const Expr& other) { return *this = *this + other; }
  Expr& operator*=(const Expr& other) { return *this = *this * other; }
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend bool operator==(const Expr& a, const Expr& b);
  /// An arbitrary order for containers, not the numeric one: see provably_le.
  friend std::strong_ordering structural_order(const Expr& a, const Expr& b);

  /// For the simplifier: these take their arguments as they are.
  static Expr from_atom(Atom atom);
  static Expr from_terms(std::vector<Term> terms, std::int64_t constant);

 private:
  std::int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  AtomKind kind = AtomKind::Symbol;
  int id = 0;                         ///< Of a symbol or variable.
  std::optional<std::int64_t> least;  ///< Of a symbol.
  Expr left;                          ///< A variable's extent, or the first operand.
  Expr right;

  [[nodiscard]] bool is_variable() const { return kind <= AtomKind::Value; }
  [[nodiscard]] const Expr& extent() const { return left; }
};

struct Term {
  std::int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< Sorted, and never empty.
};

struct ExprLess {
  bool operator()(const Expr& a, const Expr& b) const { return structural_order(a, b) < 0; }
};

using Shape = std::vector<Expr>;

/// These three need a divisor that is positive wherever the result is used.
Expr floor_div(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// a / b, if b is a single product that divides every term of a, or a is a multiple of b.
std::optional<Expr> exact_div(const Expr& a, const Expr& b);
Expr numel(std::span<const Expr> factors);
/// Whether an extent is 0 whatever the symbols are.
bool is_empty(std::span<const Expr> shape);
/// first, first + 1, ..., end - 1.
std::vector<int> axis_range(int first, int end);

/// True only if it holds for every value of every symbol and variable.
bool provably_le(const Expr& a, const Expr& b);
inline bool provably_lt(const Expr& a, const Expr& b) { return provably_le(a + 1, b); }

/// One Axis variable per extent.
std::vector<Expr> axes_of(std::span<const Expr> shape);
std::vector<Expr> row_major_strides(std::span<const Expr> shape);
/// The sum of indices[k] * strides[k].
Expr linear_offset(std::span<const Expr> indices, std::span<const Expr> strides);
/// The row-major coordinates of position `flat` in `shape`.
std::vector<Expr> unflatten(const Expr& flat, std::span<const Expr> shape);

/// Text such as "2*s0*j1 + div(j2, 64) - 1", which is also a C++ expression.
std::string to_string(const Expr& expr);
std::string to_string(std::span<const Expr> list);

}  // namespace braze::graph
