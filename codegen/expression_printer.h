#pragma once

#include <string>
#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::codegen {

/// Which of a stage's values differ between the iterations of one loop.
class Variation {
 public:
  /// With a `variable` of 0, nothing varies.
  Variation(const Stage& stage, Expr variable);

  [[nodiscard]] bool varies(InstrId id) const { return id != kAlways && varies_[id]; }
  [[nodiscard]] bool varies(const Expr& expr) const;
  /// The distance between the elements that consecutive iterations access, if it is even.
  [[nodiscard]] std::optional<Expr> stride(const Expr& offset) const;
  [[nodiscard]] const Expr& variable() const { return variable_; }

 private:
  Expr variable_;
  std::vector<bool> varies_;
};

/// Prints a stage's body as C++ statements that call a target's prelude. Instruction k is `xk`,
/// buffer k is `bk`, and `active` names the lanes that count. A value that is the same in every
/// lane has one lane.
class ExpressionPrinter {
 public:
  /// `lanes` consecutive values of `variable` are computed at once.
  ExpressionPrinter(const Stage& stage, const Expr& variable, int lanes);

  /// For any instruction but a Scan, Reduce or Assert, which are the loops' business.
  [[nodiscard]] std::string statement(InstrId id) const;
  /// An instruction's value in every lane.
  [[nodiscard]] std::string wide(InstrId id) const;
  /// Writes `value`, which has every lane, where `instr` writes.
  [[nodiscard]] std::string store(const Instr& instr, const std::string& value) const;

 private:
  /// An access's predicate. The parts that all lanes share are a branch, which is cheaper than a
  /// mask.
  struct Guard {
    std::vector<std::string> conditions;
    std::string active = "active";
  };

  [[nodiscard]] std::string value_of(InstrId id) const;
  [[nodiscard]] std::string apply(InstrId id) const;
  [[nodiscard]] std::string load(InstrId id) const;
  [[nodiscard]] std::string index(const Expr& expr, bool every_lane) const;
  [[nodiscard]] std::string test(const Expr& expr) const;
  void add_to_guard(InstrId id, Guard& guard) const;

  const Stage& stage_;
  Variation variation_;
  int lanes_;
};

/// The prelude's name for an element in memory, and in a register.
std::string_view storage_type(DType dtype);
std::string_view register_type(DType dtype);
std::string constant_text(Scalar value, DType dtype, int lanes);

}  // namespace braze::codegen
