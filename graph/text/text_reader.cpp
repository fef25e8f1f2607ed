#include "graph/text/text_reader.h"

#include <fmt/ranges.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "support/text.h"

namespace braze::graph {
namespace {

constexpr std::size_t kMaxLineBytes = 1 << 20;
constexpr int kMaxNesting = 64;
constexpr int kMaxFactors = 64;
constexpr std::size_t kExcerpt = 24;
constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kVariablePrefixes = "sajv";  // By AtomKind.

bool is_word_char(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// The number that all of `text` spells.
template <class T, class... Base>
std::optional<T> to_number(std::string_view text, Base... base) {
  T value{};
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value, base...);
  return problem == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace

void TextReader::read(std::string_view text, const std::function<void()>& read_line) {
  if (text.size() > kMaxTextBytes)
    fail(ErrorKind::InvalidArgument, "the text is longer than {}", size_text(kMaxTextBytes));
  if (const std::size_t at = utf8::find_invalid(text); at != std::string_view::npos) {
    fail(ErrorKind::InvalidArgument, "line {}: the text is not UTF-8; save it as UTF-8",
         std::ranges::count(text.substr(0, at), '\n') + 1);
  }
  if (utf8::starts_with_bom(text)) text.remove_prefix(sizeof utf8::bom);
  later_ = text;
  try {
    while (next_line()) read_line();
  } catch (const Error& error) {
    fail(ErrorKind::InvalidArgument, "line {}: {}", line_, error.what());
  }
}

bool TextReader::next_line() {
  if (!rest_.empty()) expected("the end of the line");
  while (rest_.empty() && !later_.empty()) {
    const std::string_view line = later_.substr(0, later_.find_first_of("\r\n"));
    later_.remove_prefix(line.size());
    if (!later_.empty()) later_.remove_prefix(later_.starts_with("\r\n") ? 2 : 1);
    ++line_;
    ensure(line.size() <= kMaxLineBytes, "it is longer than {}", size_text(kMaxLineBytes));
    rest_ = trimmed(line);
  }
  return !rest_.empty();
}

void TextReader::block(const std::function<void()>& read_line) {
  expect("{");
  ensure(++open_blocks_ <= kMaxNesting, "subgraphs are more than {} levels deep", kMaxNesting);
  while (next_line() && !sees("}")) read_line();
  expect("}");
  --open_blocks_;
}

void TextReader::expected(std::string_view what) const {
  if (rest_.empty()) fail(ErrorKind::InvalidArgument, "expected {}, but the line ends", what);
  fail(ErrorKind::InvalidArgument, "expected {} at {:?}", what, rest_.substr(0, kExcerpt));
}

void TextReader::advance(std::size_t count) { rest_ = trimmed(rest_.substr(count)); }

std::string_view TextReader::next_word() const {
  return {rest_.begin(), std::ranges::find_if_not(rest_, is_word_char)};
}

bool TextReader::sees(std::string_view token) const {
  return is_word_char(token.front()) ? next_word() == token : rest_.starts_with(token);
}

bool TextReader::accept(std::string_view token) {
  if (!sees(token)) return false;
  advance(token.size());
  return true;
}

void TextReader::expect(std::string_view token) {
  if (!accept(token)) expected(fmt::format("`{}`", token));
}

void TextReader::list(std::string_view open, std::string_view close,
                      const std::function<void()>& item) {
  expect(open);
  if (accept(close)) return;
  item();
  while (accept(",")) item();
  expect(close);
}

int TextReader::choice(std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, next_word());
  if (found == names.end()) expected(fmt::format("one of {}", fmt::join(names, ", ")));
  advance(found->size());
  return static_cast<int>(found - names.begin());
}

std::optional<int> TextReader::accept_id(char prefix) {
  if (!rest_.starts_with(prefix) || rest_.find_first_of(kDigits) != 1) return std::nullopt;
  advance(1);
  return number();
}

int TextReader::id(char prefix) {
  const auto found = accept_id(prefix);
  if (!found) expected(fmt::format("a name such as {}0", prefix));
  return *found;
}

void TextReader::new_id(char prefix, std::size_t next) {
  if (const int found = id(prefix); std::cmp_not_equal(found, next)) {
    fail(ErrorKind::InvalidArgument, "{0}{1} comes next, not {0}{2}", prefix, next, found);
  }
}

std::vector<int> TextReader::trailing_ids() {
  std::vector<int> ids;
  for (auto sign = rest_.rfind('%'); sign != std::string_view::npos; sign = rest_.rfind('%')) {
    const auto found = to_number<int>(rest_.substr(sign + 1));
    if (!found) break;
    ids.push_back(*found);
    rest_ = trimmed(rest_.substr(0, sign));
  }
  std::ranges::reverse(ids);
  return ids;
}

std::int64_t TextReader::digits(bool negative) {
  const std::string_view word = next_word();
  const auto value = to_number<std::int64_t>((negative ? "-" : "") + std::string(word));
  if (!value) expected("an integer of at most 64 bits");
  advance(word.size());
  return *value;
}

std::int64_t TextReader::integer() { return digits(accept("-")); }

int TextReader::number() {
  const std::string_view word = next_word();
  const auto value = to_number<int>(word);
  if (!value) expected(fmt::format("a number from 0 to {}", std::numeric_limits<int>::max()));
  advance(word.size());
  return *value;
}

bool TextReader::boolean() { return choice(std::array<std::string_view, 2>{"false", "true"}) == 1; }

Scalar TextReader::scalar() {
  const std::string_view text = rest_.substr(0, rest_.find_first_of(kBlanks));
  if (text.find_first_not_of("-0123456789") == std::string_view::npos) return integer();
  const auto value = to_number<double>(text);
  if (!value) expected("a number");
  advance(text.size());
  return *value;
}

std::string TextReader::quoted() {
  if (!sees("\"")) expected("text in double quotes");
  rest_.remove_prefix(1);
  std::string text;
  while (!rest_.starts_with('"')) {
    if (rest_.size() < 2) expected("a closing quote");
    const auto simple = std::string_view("nrt\"\\").find(rest_[1]);
    const auto numeric = std::string_view("xuU").find(rest_[1]);
    std::size_t length = 2;
    if (rest_[0] != '\\') {
      text += rest_[0];
      length = 1;
    } else if (simple != std::string_view::npos) {
      text += std::string_view("\n\r\t\"\\")[simple];
    } else {
      if (numeric == std::string_view::npos) expected("a known escape");
      length += 2U << numeric;
      const auto code = to_number<std::uint32_t>(rest_.substr(2, length - 2), 16);
      if (length > rest_.size() || !code || *code > 0x10FFFF || *code / 0x800 == 0x1B)
        expected("a character's code");
      text += numeric == 0 ? std::string{static_cast<char>(*code)}
                           : utf8::utf32to8(std::u32string(1, *code));
    }
    rest_.remove_prefix(length);
  }
  advance(1);
  return text;
}

DType TextReader::dtype() {
  const auto found = parse_dtype(next_word());
  if (!found) expected("a dtype");
  advance(next_word().size());
  return *found;
}

Op TextReader::op() {
  const auto found = parse_op(next_word());
  if (!found) expected("an op");
  advance(next_word().size());
  return *found;
}

void TextReader::symbol(std::vector<std::int64_t>& hints, LowerBounds& lower_bounds) {
  const auto next = static_cast<int>(hints.size());
  new_id('s', hints.size());
  expect("hint");
  hints.push_back(integer());
  lower_bounds.push_back(accept("least") ? std::optional(integer()) : std::nullopt);
  declare_symbol(next, lower_bounds.back());
}

void TextReader::declare_symbol(int id, std::optional<std::int64_t> least) {
  scope_[{AtomKind::Symbol, id}] = Expr::symbol(id, least);
}

Expr TextReader::variable(AtomKind kind) {
  const int name = id(kVariablePrefixes[static_cast<int>(kind)]);
  expect("<");
  declare(kind, name, expr());
  return scope_[{kind, name}];
}

void TextReader::declare(AtomKind kind, int id, const Expr& extent) {
  scope_[{kind, id}] = Expr::variable(kind, id, extent);
}

void TextReader::forget(AtomKind kind) {
  scope_.erase(scope_.lower_bound({kind, 0}),
               scope_.upper_bound({kind, std::numeric_limits<int>::max()}));
}

std::vector<Expr> TextReader::exprs() {
  std::vector<Expr> found;
  list("[", "]", [&] { found.push_back(expr()); });
  return found;
}

TensorType TextReader::type() { return {dtype(), exprs()}; }

Expr TextReader::sum(int depth) {
  if (depth > kMaxNesting) {
    fail(ErrorKind::InvalidArgument, "an expression is more than {} levels deep", kMaxNesting);
  }
  std::vector<Term> terms;
  for (bool first = true; first || sees("-") || accept("+"); first = false) {
    const Expr next = term(accept("-"), depth);
    terms.insert(terms.end(), next.terms().begin(), next.terms().end());
    terms.push_back({next.constant_term(), {}});
  }
  return Expr::from_terms(std::move(terms), 0);
}

Expr TextReader::term(bool negative, int depth) {
  const auto factor = [&](bool negated) {
    return rest_.find_first_of(kDigits) == 0 ? digits(negated) : atom(depth) * (negated ? -1 : 1);
  };
  Expr result = factor(negative);
  for (int count = 1; accept("*"); ++count) {
    if (count > kMaxFactors) {
      fail(ErrorKind::InvalidArgument, "a product has more than {} factors", kMaxFactors);
    }
    result *= factor(false);
  }
  return result;
}

Expr TextReader::atom(int depth) {
  for (const auto& [name, kind] :
       {std::pair("div", AtomKind::FloorDiv), std::pair("min", AtomKind::Min),
        std::pair("max", AtomKind::Max)}) {
    if (!accept(name)) continue;
    expect("(");
    const Expr left = sum(depth + 1);
    expect(",");
    const Expr right = sum(depth + 1);
    expect(")");
    if (kind == AtomKind::FloorDiv && right.as_constant().value_or(1) <= 0) {
      fail(ErrorKind::InvalidArgument, "a divisor must be positive");
    }
    return Expr::from_atom({kind, 0, std::nullopt, left, right});
  }
  for (const char prefix : kVariablePrefixes) {
    const auto name = accept_id(prefix);
    if (!name) continue;
    const auto found = scope_.find({static_cast<AtomKind>(kVariablePrefixes.find(prefix)), *name});
    if (found == scope_.end())
      fail(ErrorKind::InvalidArgument, "{}{} is not in scope", prefix, *name);
    return found->second;
  }
  expected("an expression");
}

}  // namespace braze::graph
