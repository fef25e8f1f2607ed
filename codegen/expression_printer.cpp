#include "codegen/expression_printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace braze::codegen {
namespace {

std::string stride_text(const Expr& stride) {
  return stride.is_constant() ? fmt::format("kStride<{}>", to_string(stride)) : to_string(stride);
}

bool is_positive_zero(Scalar value) {
  return std::visit([](auto number) { return number == 0 && !std::signbit(number); }, value);
}

/// Whether a value is sure to be exact in the 16-bit dtype `half`, as a ReLU of such a value is.
bool fits(const Stage& stage, InstrId id, DType half, int depth = 6) {
  const Instr& instr = stage.body[id];
  if (instr.dtype == half) return true;
  if (instr.dtype != DType::F32 || depth == 0) return false;
  if (instr.kind == Instr::Kind::Constant) return convert(instr.constant, half) == instr.constant;
  constexpr std::array kKeepers{Op::Cast, Op::Where, Op::Maximum, Op::Minimum, Op::Neg, Op::Abs};
  return instr.kind == Instr::Kind::Apply && std::ranges::count(kKeepers, instr.op) > 0 &&
         std::ranges::all_of(
             std::span(instr.operands).subspan(instr.op == Op::Where ? 1 : 0),
             [&](InstrId operand) { return fits(stage, operand, half, depth - 1); });
}

}  // namespace

Variation::Variation(const Stage& stage, Expr variable) : variable_(std::move(variable)) {
  for (const Instr& instr : stage.body) {
    const auto operand_varies = [&](InstrId id) { return varies(id); };
    const bool per_lane = instr.accumulates() && variable_ != 0;
    varies_.push_back(per_lane || varies(instr.expr) || varies(instr.predicate) ||
                      std::ranges::any_of(instr.operands, operand_varies));
  }
}

bool Variation::varies(const Expr& expr) const {
  bool found = expr.uses(variable_);
  expr.for_each_variable(
      [&](const Atom& atom) { found |= atom.kind == AtomKind::Value && varies_[atom.id]; });
  return found;
}

std::optional<Expr> Variation::stride(const Expr& offset) const {
  auto stride = offset.stride_along(variable_);
  const bool even = stride && !varies(*stride) && !varies(offset - *stride * variable_);
  return even ? stride : std::nullopt;
}

std::string_view storage_type(DType dtype) {
  return dtype == DType::Bool ? "u8" : dtype_name(dtype);
}
std::string_view register_type(DType dtype) { return is_half(dtype) ? "f32" : storage_type(dtype); }

std::string constant_text(Scalar value, DType dtype, int lanes) {
  std::string text = to_string(value);
  if (const auto* real = std::get_if<double>(&value); real && !std::isfinite(*real)) {
    text = fmt::format("__builtin_bit_cast(f64, {:#x}ull)", std::bit_cast<std::uint64_t>(*real));
  } else if (value == lowest(DType::I64)) {
    text = "-0x7fffffffffffffff - 1";
  }
  return fmt::format("constant<{}, {}>({})", register_type(dtype), lanes, text);
}

ExpressionPrinter::ExpressionPrinter(const Stage& stage, const Expr& variable, int lanes)
    : stage_(stage), variation_(stage, lanes > 1 ? variable : Expr()), lanes_(lanes) {}

std::string ExpressionPrinter::wide(InstrId id) const {
  if (variation_.varies(id) || lanes_ == 1) return fmt::format("x{}", id);
  return fmt::format("splat<{}>(x{})", lanes_, id);
}

std::string ExpressionPrinter::index(const Expr& expr, bool every_lane) const {
  if (!variation_.varies(expr)) {
    return fmt::format("constant<i64, {}>({})", every_lane ? lanes_ : 1, to_string(expr));
  }
  if (const Atom* atom = expr.as_atom()) {
    if (atom->kind == AtomKind::Value) return fmt::format("x{}", atom->id);
    if (atom->kind == AtomKind::Loop) {
      return fmt::format("(lane_ids<{}>() + {})", lanes_, to_string(expr));
    }
    const char* extreme = atom->kind == AtomKind::Min ? "min" : "max";
    return fmt::format("{}({}, {})", atom->kind == AtomKind::FloorDiv ? "div" : extreme,
                       index(atom->left, true), index(atom->right, true));
  }
  std::vector<std::string> sum;
  Expr uniform = expr;
  for (const Term& term : expr.terms()) {
    const Expr whole = Expr::from_terms({term}, 0);
    if (!variation_.varies(whole)) continue;
    uniform = uniform - whole;
    std::vector<std::string> factors;
    if (term.coefficient != 1) factors.push_back(index(term.coefficient, true));
    for (const auto& atom : term.factors) factors.push_back(index(Expr::from_atom(*atom), true));
    sum.push_back(fmt::format("{}", fmt::join(factors, " * ")));
  }
  if (uniform != 0) sum.push_back(index(uniform, true));
  return fmt::format("({})", fmt::join(sum, " + "));
}

std::string ExpressionPrinter::test(const Expr& expr) const {
  const auto step = variation_.stride(expr).value_or(0).as_constant().value_or(0);
  const bool varies = variation_.varies(expr);
  if (varies && step != 0)
    return fmt::format("not_negative<{}, {}>({})", lanes_, step, to_string(expr));
  return fmt::format("le({}, {})", index(0, varies), index(expr, varies));
}

void ExpressionPrinter::add_to_guard(InstrId id, Guard& guard) const {
  if (id == kAlways) return;
  const Instr& instr = stage_.body[id];
  if (!variation_.varies(id)) {
    guard.conditions.push_back(fmt::format("x{}[0]", id));
  } else if (instr.kind == Instr::Kind::Apply && instr.op == Op::And) {
    for (const InstrId operand : instr.operands) add_to_guard(operand, guard);
  } else {
    guard.active = fmt::format("also({}, x{})", guard.active, id);
  }
}

std::string ExpressionPrinter::load(InstrId id) const {
  const Instr& instr = stage_.body[id];
  const std::string address = fmt::format("b{} + ({})", instr.buffer, to_string(instr.expr));
  const auto stride = variation_.stride(instr.expr);
  Guard guard;
  add_to_guard(instr.predicate, guard);
  const std::string& active = guard.active;
  std::string text;
  if (!variation_.varies(id)) {
    text = fmt::format("load<1>({}, All{{}})", address);
  } else if (!stride) {
    text = fmt::format("gather(b{}, {}, {})", instr.buffer, index(instr.expr, true), active);
  } else if (*stride == 1) {
    text = fmt::format("load<{}>({}, {})", lanes_, address, active);
  } else {
    text =
        fmt::format("load_strided<{}>({}, {}, {})", lanes_, address, stride_text(*stride), active);
  }
  if (guard.conditions.empty()) return text;
  return fmt::format(
      "{} ? {} : {}", fmt::join(guard.conditions, " && "), text,
      constant_text(std::int64_t{0}, instr.dtype, variation_.varies(id) ? lanes_ : 1));
}

std::string ExpressionPrinter::store(const Instr& instr, const std::string& value) const {
  const std::string address = fmt::format("b{} + ({})", instr.buffer, to_string(instr.expr));
  const auto stride = variation_.stride(instr.expr);
  Guard guard;
  add_to_guard(instr.predicate, guard);
  const std::string& active = guard.active;
  std::string text;
  if (lanes_ == 1 || stride == Expr(1)) {
    text = fmt::format("store({}, {}, {});", address, value, active);
  } else if (stride) {
    text =
        fmt::format("store_strided({}, {}, {}, {});", address, stride_text(*stride), value, active);
  } else {
    text = fmt::format("scatter(b{}, {}, {}, {});", instr.buffer, index(instr.expr, true), value,
                       active);
  }
  if (guard.conditions.empty()) return text;
  return fmt::format("if ({}) {}", fmt::join(guard.conditions, " && "), text);
}

std::string ExpressionPrinter::apply(InstrId id) const {
  const Instr& instr = stage_.body[id];
  if (instr.op == Op::Where) {
    // A load gives 0 where its predicate fails.
    const Instr& chosen = stage_.body[instr.operands[1]];
    const Instr& other = stage_.body[instr.operands[2]];
    if (chosen.kind == Instr::Kind::Load && chosen.predicate == instr.operands[0] &&
        other.kind == Instr::Kind::Constant && is_positive_zero(other.constant))
      return fmt::format("x{}", instr.operands[1]);
  }
  if (instr.op == Op::Cast && is_half(instr.dtype) && fits(stage_, instr.operands[0], instr.dtype))
    return fmt::format("x{}", instr.operands[0]);
  std::vector<std::string> operands;
  for (const InstrId operand : instr.operands) {
    operands.push_back(variation_.varies(id) ? wide(operand) : fmt::format("x{}", operand));
  }
  std::string types;
  if (instr.op == Op::Cast) {
    types = fmt::format("<{}>", storage_type(instr.dtype));
  } else if (instr.op == Op::Bitcast) {
    const DType from = stage_.body[instr.operands[0]].dtype;
    types = fmt::format("<{}, {}>", storage_type(instr.dtype), storage_type(from));
  }
  return fmt::format("{}{}({})", op_info(instr.op).name, types, fmt::join(operands, ", "));
}

std::string ExpressionPrinter::value_of(InstrId id) const {
  const Instr& instr = stage_.body[id];
  const bool varies = variation_.varies(id);
  switch (instr.kind) {
    case Instr::Kind::Constant:
      return constant_text(instr.constant, instr.dtype, 1);
    case Instr::Kind::Index:
      return index(instr.expr, varies);
    case Instr::Kind::Test:
      return test(instr.expr);
    case Instr::Kind::Clamp:
      return fmt::format("maximum(minimum(x{}, {}), {})", instr.operands[0],
                         index(instr.expr - 1, varies), index(0, varies));
    case Instr::Kind::Apply:
      return apply(id);
    case Instr::Kind::Load:
      return load(id);
    default:
      fail(ErrorKind::Internal, "instruction %{} has no value of its own", id);
  }
}

std::string ExpressionPrinter::statement(InstrId id) const {
  const Instr& instr = stage_.body[id];
  if (instr.kind == Instr::Kind::Store) return store(instr, wide(instr.operands[0]));
  std::string text = fmt::format("const auto x{} = {};", id, value_of(id));
  if (instr.kind == Instr::Kind::Clamp && !variation_.varies(id)) {
    text += fmt::format(" const i64 v{0} = x{0}[0];", id);
  }
  return text;
}

}  // namespace braze::codegen
