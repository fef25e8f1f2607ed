#include "capture/onnx/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace braze::capture::onnx {
namespace {

constexpr int kMostMentions = 256;
constexpr std::size_t kMostGuards = 4096;

}  // namespace

Expr checked_length(const Expr& expr) {
  int mentions = 0;
  expr.for_each_variable([&](const Atom&) {
    if (++mentions > kMostMentions) fail(ErrorKind::Unsupported, "a size has too long a formula");
  });
  return expr;
}

Expr Sizes::declare(std::int64_t hint, std::optional<std::int64_t> least, std::string name) {
  names_.push_back(std::move(name));
  for (Builder* builder : std::span(builders).subspan(1)) builder->symbol(hint, least);
  return builders[0]->symbol(hint, least);
}

void Sizes::guard(const Expr& margin, const Expr& left, std::string_view relation,
                  const Expr& right) {
  if (margin.is_constant() || std::ranges::count(guards_, margin, &Guard::margin) > 0) return;
  if (guards_.size() == kMostGuards)
    fail(ErrorKind::OutOfMemory, "it makes over {} assumptions about its sizes", kMostGuards);
  guards_.push_back({margin, fmt::format("{} {} {}", text_of(left), relation, text_of(right))});
}

bool Sizes::is_at_most(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_term() <= b.constant_term();
  if (provably_le(a, b)) return true;
  if (provably_lt(b, a)) return false;
  const bool holds = hint(a) <= hint(b);
  guard(holds ? b - a : a - b - 1, a, holds ? "<=" : ">", b);
  return holds;
}

bool Sizes::are_equal(const Expr& a, const Expr& b) {
  if (a == b) return true;
  if (hint(a) == hint(b)) {
    const auto given = [&](const Expr& size) {
      const Atom* atom = size.as_atom();
      return atom != nullptr && atom->kind == AtomKind::Symbol && atom->id < given_symbols
                 ? names_[atom->id]
                 : "";
    };
    const std::string first = given(a), second = given(b);
    if (!first.empty() && (b.is_constant() || !second.empty())) throw Equality{first, second};
    if (!second.empty() && a.is_constant()) throw Equality{second, first};
    guard(min(a - b, b - a), a, "==", b);
    return true;
  }
  if (!(a.is_constant() && b.is_constant()) && !provably_lt(a, b) && !provably_lt(b, a))
    guard(max(a - b, b - a) - 1, a, "!=", b);
  return false;
}

std::int64_t Sizes::fixed(const Expr& size) {
  are_equal(size, hint(size));
  return hint(size);
}

void Sizes::require_equal(const Expr& a, const Expr& b) {
  demand(are_equal(a, b), "the sizes {} and {} should be equal", hint(a), hint(b));
}

void Sizes::require_equal(const Shape& a, const Shape& b) {
  const auto equal = [&](const Expr& x, const Expr& y) { return are_equal(x, y); };
  if (!std::ranges::equal(a, b, equal))
    fail(ErrorKind::InvalidArgument, "it has {} where {} belongs", describe(a), describe(b));
}

Shape Sizes::common(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return common(b, a);
  Shape shape = a;
  auto extent = shape.rbegin();
  for (auto other = b.rbegin(); other != b.rend(); ++other, ++extent) {
    if (*other == 1) continue;
    if (*extent != 1 && hint(*extent) == hint(*other)) {
      are_equal(*extent, *other);
      if (other->is_constant()) *extent = *other;
    } else if (hint(*extent) == 1 && are_equal(*extent, 1)) {
      *extent = *other;
    } else if (!are_equal(*other, 1)) {
      fail(ErrorKind::InvalidArgument, "{} and {} do not broadcast", describe(a), describe(b));
    }
  }
  return shape;
}

std::string Sizes::describe(const Shape& shape) const {
  std::vector<std::int64_t> sizes;
  for (const Expr& size : shape) sizes.push_back(hint(size));
  return fmt::format("{}", sizes);
}

std::string Sizes::text_of(const Expr& size) const {
  const std::string formula = to_string(size);
  std::string text;
  for (std::size_t k = 0, digits = 0; k < formula.size(); k += 1 + std::exchange(digits, 0)) {
    const bool is_symbol = formula[k] == 's' && std::isdigit(formula[k + 1]) != 0;
    text +=
        is_symbol ? names_.at(std::stoul(formula.substr(k + 1), &digits)) : formula.substr(k, 1);
  }
  return text;
}

}  // namespace braze::capture::onnx
