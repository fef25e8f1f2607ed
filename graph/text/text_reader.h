#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"

namespace braze::graph {

inline constexpr std::size_t kMaxTextBytes = 1 << 28;

/// Reads the pieces that the texts of graphs and programs share. Each method takes its piece off
/// the front of the current line, or throws.
class TextReader {
 public:
  /// Calls `read_line` on each line that is not blank, and it must take the whole line. Any error
  /// becomes an InvalidArgument that names the line.
  void read(std::string_view text, const std::function<void()>& read_line);
  /// Reads "{", calls `read_line` as read() does, and stops behind the "}" that starts a line.
  void block(const std::function<void()>& read_line);
  [[nodiscard]] int line() const { return line_; }
  [[noreturn]] void expected(std::string_view what) const;

  [[nodiscard]] bool sees(std::string_view token) const;
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Items between `open` and `close`, with commas between them.
  void list(std::string_view open, std::string_view close, const std::function<void()>& item);
  /// The position in `names` of the next word.
  int choice(std::span<const std::string_view> names);

  /// The number in a name such as %3 or b0.
  std::optional<int> accept_id(char prefix);
  int id(char prefix);
  /// The name that a line defines, which must be the next in order.
  void new_id(char prefix, std::size_t next);
  /// Takes the names such as %3 off the end of the line.
  std::vector<int> trailing_ids();

  std::int64_t integer();
  /// An int that is not negative.
  int number();
  bool boolean();
  Scalar scalar();
  std::string quoted();
  DType dtype();
  Op op();

  /// Reads "s0 hint 5 least 1", and brings that symbol into scope.
  void symbol(std::vector<std::int64_t>& hints, LowerBounds& lower_bounds);
  /// Reads "v0 < extent", and brings that variable into scope.
  Expr variable(AtomKind kind);
  void declare(AtomKind kind, int id, const Expr& extent);
  void declare_symbol(int id, std::optional<std::int64_t> least);
  void forget(AtomKind kind);

  /// Quotients, minima and maxima stay as written, so that a dump comes back exactly.
  Expr expr() { return sum(0); }
  std::vector<Expr> exprs();
  TensorType type();

 private:
  /// Moves from the end of a line to the next that is not blank, if there is one.
  bool next_line();
  void advance(std::size_t count);
  [[nodiscard]] std::string_view next_word() const;
  std::int64_t digits(bool negative);
  Expr sum(int depth);
  Expr term(bool negative, int depth);
  Expr atom(int depth);

  std::string_view rest_;   ///< Of the line, with no blank at either end.
  std::string_view later_;  ///< The lines after it.
  int line_ = 0;
  int open_blocks_ = 0;
  std::map<std::pair<AtomKind, int>, Expr> scope_;
};

}  // namespace braze::graph
