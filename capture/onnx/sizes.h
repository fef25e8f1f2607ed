#pragma once

#include <string>
#include <vector>

#include "graph/ir/builder.h"
#include "graph/ir/closed_graph.h"

namespace braze::capture::onnx {

/// Thrown to start an import again, as simpler code follows once a dynamic size of the inputs is
/// known to equal another, or with no other, to be constant.
struct Equality {
  std::string symbol, other;
};

/// The symbols of an import. Questions about them are answered for the hinted values, and the
/// graph is guarded against any other answer.
class Sizes {
 public:
  /// Each new symbol is declared in all of these. The first is the whole graph's.
  std::vector<Builder*> builders;
  int given_symbols = 0;  ///< The first ones, which the inputs give.

  Expr declare(std::int64_t hint, std::optional<std::int64_t> least, std::string name);
  [[nodiscard]] std::int64_t hint(const Expr& size) const { return builders[0]->hint(size); }

  bool is_at_most(const Expr& a, const Expr& b);
  bool are_equal(const Expr& a, const Expr& b);
  Expr smaller(const Expr& a, const Expr& b) { return is_at_most(a, b) ? a : b; }
  Expr larger(const Expr& a, const Expr& b) { return is_at_most(b, a) ? a : b; }
  std::int64_t fixed(const Expr& size);
  /// Guards what is not proven, or even what is: a symbol's bound, which others take on trust.
  void guard(const Expr& margin, const Expr& left, std::string_view relation, const Expr& right);

  /// Unless they hold, these two are ErrorKind::InvalidArgument.
  void require_equal(const Expr& a, const Expr& b);
  void require_equal(const Shape& a, const Shape& b);
  /// The shape that both broadcast to.
  Shape common(const Shape& a, const Shape& b);

  [[nodiscard]] const std::vector<Guard>& guards() const { return guards_; }
  /// Such as "[2, 3]", at the hinted sizes.
  [[nodiscard]] std::string describe(const Shape& shape) const;

 private:
  [[nodiscard]] std::string text_of(const Expr& size) const;

  std::vector<std::string> names_;
  std::vector<Guard> guards_;
};

/// Refuses an expression that a hostile file has made grow without bounds.
Expr checked_length(const Expr& expr);

}  // namespace braze::capture::onnx
