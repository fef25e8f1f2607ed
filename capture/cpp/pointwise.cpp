#include "braze/pointwise.h"

#include <algorithm>
#include <array>

#include "capture/aten/call.h"
#include "capture/cpp/trace.h"
#include "support/overloaded.h"

namespace braze {

using namespace capture;

namespace {

constexpr std::array kRoundings = {Op::Floor, Op::Ceil, Op::Trunc, Op::Round};
constexpr std::array kDivisions = {Op::FloorDivide, Op::TruncDivide, Op::Remainder, Op::Fmod};

Argument argument_of(const detail::Operand& operand) {
  return std::visit(Overloaded{[](const Traced& tensor) { return as_argument(tensor); },
                               [](Size size) { return Argument{Trace::expr_of(size)}; },
                               [](auto number) { return Argument{number}; }},
                    operand.held);
}

Value applied(Op op, const std::vector<Value>& x) {
  if (op == Op::Pow) return aten::power(x[0], x[1]);
  if (op == Op::Where) return aten::where(x[0], x[1], x[2]);
  if (x.size() == 1) return aten::apply(op, {x[0]});
  return x.size() == 2 ? aten::apply(op, {x[0], x[1]}) : aten::apply(op, {x[0], x[1], x[2]});
}

}  // namespace

Traced detail::pointwise(std::string_view name, std::initializer_list<Operand> operands) {
  Trace& trace = Trace::current();
  const Op op = parse_op(name).value();
  const OpInfo& info = op_info(op);
  AtenCall call;
  Shape shape;
  for (const Operand& operand : operands) {
    call.arguments.push_back(argument_of(operand));
    if (const auto* tensor = std::get_if<Traced>(&operand.held))
      shape = trace.common_shape(name, shape, Trace::value_of(*tensor).shape());
  }
  trace.builder().set_origin({fmt::format("aten.{}.default", name), "", ""});

  const aten::Call view(trace.importer(), call);
  const int first = op == Op::Where ? 1 : 0;
  const int last = info.operands - 1;
  DType dtype = view.common_dtype({first, std::min(first + 1, last), last});
  if (info.accepts == OpInfo::Accepts::Floats && !is_float(dtype)) {
    if (std::ranges::count(kRoundings, op) > 0) return Trace::wrap(view.tensor(0));
    dtype = DType::F32;
  }
  std::vector<Value> values;
  for (int k = 0; k <= last; ++k) {
    // As in eager, a factor of 16-bit floats is not rounded to those first.
    const bool stays_wide = !view.is_tensor(k) && (op == Op::Mul || op == Op::Div);
    const DType own = k < first ? DType::Bool : stays_wide ? compute_dtype(dtype) : dtype;
    values.push_back(aten::widen(view.as(k, own)));
  }
  if (is_integer(dtype) && std::ranges::count(kDivisions, op) > 0)
    trace.builder().require(aten::ne(values[1], 0), ErrorKind::Runtime, "ZeroDivisionError");
  const Value result = aten::broadcast(applied(op, values), shape);
  return Trace::wrap(info.result == OpInfo::Result::Bool ? result : aten::cast(result, dtype));
}

}  // namespace braze
