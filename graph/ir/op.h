#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "graph/ir/dtype.h"

namespace braze::graph {

enum class Op : std::uint8_t {
#define BRAZE_OP(enumerator, ...) enumerator,
#include "braze/ops.def"
#undef BRAZE_OP
};

struct OpInfo {
  enum class Accepts : std::uint8_t { Any, Numbers, Floats, Integers, Bits };
  enum class Result : std::uint8_t { Same, Bool, Chosen };

  std::string_view name;
  int operands;
  Accepts accepts;
  Result result;
  int cost;
};

const OpInfo& op_info(Op op);
std::optional<Op> parse_op(std::string_view name);
bool accepts(Op op, DType dtype);

/// The value that a reduction or scan with `op` starts from, if `op` can combine one.
std::optional<Scalar> identity(Op op, DType dtype);

/// The result of `op` on constants of dtype `dtype`, for the ops that are exact on any machine.
std::optional<Scalar> fold(Op op, DType dtype, std::span<const Scalar> operands);

}  // namespace braze::graph
