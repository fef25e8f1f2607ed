#pragma once

#include <concepts>
#include <initializer_list>
#include <string_view>
#include <variant>

#include "braze/traced.h"

// Element by element, with PyTorch's broadcasting and type promotion. An operand is a Traced, a
// Tensor, a Size or a number, and at least one is a Traced.
namespace braze {
namespace detail {

struct Operand {
  explicit Operand(const Traced& tensor) : held(tensor) {}
  explicit Operand(const Tensor& weight) : held(Traced(weight)) {}
  explicit Operand(Size size) : held(size) {}
  explicit Operand(bool truth) : held(truth) {}
  explicit Operand(std::integral auto number) : held(Size(number)) {}
  explicit Operand(std::floating_point auto number) : held(static_cast<double>(number)) {}

  std::variant<Traced, Size, bool, double> held;
};

template <class... T>
concept Operands = (std::same_as<T, Traced> || ...) && (std::constructible_from<Operand, T> && ...);

BRAZE_API Traced pointwise(std::string_view op, std::initializer_list<Operand> operands);

}  // namespace detail

#define BRAZE_INNER_OP(...)
#define BRAZE_OP(enumerator, name, count, ...)                       \
  template <class... T>                                              \
    requires(sizeof...(T) == (count) && detail::Operands<T...>)      \
  Traced name(const T&... operands) {                                \
    return detail::pointwise(#name, {detail::Operand(operands)...}); \
  }
#include "braze/ops.def"
#undef BRAZE_OP

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAZE_OPERATOR(symbol, call)               \
  template <class A, class B>                      \
    requires detail::Operands<A, B>                \
  Traced operator symbol(const A& a, const B& b) { \
    return call;                                   \
  }
#define BRAZE_ASSIGNMENT(symbol)                        \
  template <class B>                                    \
  Traced& operator symbol##=(Traced & a, const B & b) { \
    return a = a symbol b;                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
BRAZE_OPERATOR(+, add(a, b))
BRAZE_OPERATOR(-, sub(a, b))
BRAZE_OPERATOR(*, mul(a, b))
BRAZE_OPERATOR(/, divide(a, b))
BRAZE_OPERATOR(%, remainder(a, b))
BRAZE_OPERATOR(&, bit_and(a, b))
BRAZE_OPERATOR(|, bit_or(a, b))
BRAZE_OPERATOR(^, bit_xor(a, b))
BRAZE_OPERATOR(==, eq(a, b))
BRAZE_OPERATOR(!=, ne(a, b))
BRAZE_OPERATOR(<, lt(a, b))
BRAZE_OPERATOR(<=, le(a, b))
BRAZE_OPERATOR(>, lt(b, a))
BRAZE_OPERATOR(>=, le(b, a))
BRAZE_ASSIGNMENT(+)
BRAZE_ASSIGNMENT(-)
BRAZE_ASSIGNMENT(*)
BRAZE_ASSIGNMENT(/)
#undef BRAZE_ASSIGNMENT
#undef BRAZE_OPERATOR

inline Traced operator-(const Traced& x) { return neg(x); }
inline Traced operator!(const Traced& x) { return eq(x, false); }

}  // namespace braze
