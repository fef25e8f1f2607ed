#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Makes a stage's body. Equal instructions are shared, and a load of what was just stored is the
/// stored value.
class BodyBuilder {
 public:
  InstrId add(Instr instr);
  InstrId constant(Scalar value, DType dtype);
  InstrId apply(Op op, DType dtype, std::vector<InstrId> operands);
  /// `predicate`, and each of `conditions` is >= 0.
  InstrId guard(InstrId predicate, std::span<const Expr> conditions);
  /// Adds all of another body.
  void append(const std::vector<Instr>& other);

  [[nodiscard]] const std::vector<Instr>& body() const { return body_; }

 private:
  std::vector<Instr> body_;
  /// By buffer (-1 for instructions without one), so that a write forgets only its own buffer.
  std::map<BufferId, std::unordered_map<std::string, InstrId>> known_;
};

/// The body without instructions that no effect needs.
std::vector<Instr> without_dead_code(const std::vector<Instr>& body);

}  // namespace braze::lowering
