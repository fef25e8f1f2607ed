#include "capture/cpp/trace.h"

namespace braze {

using namespace capture;

namespace {

Expr checked_divisor(Size size) {
  demand(size > 0, "a size can be divided only by a positive one");
  return Trace::expr_of(size);
}

}  // namespace

std::int64_t Size::value() const {
  if (trace_ == 0) return number_;
  const Expr expr = Trace::expr_of(*this);
  const std::int64_t now = Trace::current().builder().hint(expr);
  Trace::current().are_equal(expr, now);
  return now;
}

Size operator+(Size a, Size b) { return Trace::wrap(Trace::expr_of(a) + Trace::expr_of(b)); }
Size operator-(Size a, Size b) { return Trace::wrap(Trace::expr_of(a) - Trace::expr_of(b)); }
Size operator*(Size a, Size b) { return Trace::wrap(Trace::expr_of(a) * Trace::expr_of(b)); }
Size operator%(Size a, Size b) { return Trace::wrap(mod(Trace::expr_of(a), checked_divisor(b))); }

Size operator/(Size a, Size b) {
  return Trace::wrap(floor_div(Trace::expr_of(a), checked_divisor(b)));
}

bool operator==(Size a, Size b) {
  const Expr gap = Trace::expr_of(a) - Trace::expr_of(b);
  return gap.is_constant() ? gap == 0 : Trace::current().are_equal(gap, 0);
}

bool operator<=(Size a, Size b) {
  const Expr gap = Trace::expr_of(a) - Trace::expr_of(b);
  return gap.is_constant() ? gap.constant_term() <= 0 : Trace::current().is_at_most(gap, 0);
}

}  // namespace braze
