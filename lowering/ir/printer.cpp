#include "lowering/ir/printer.h"

#include <fmt/ranges.h>

#include "graph/ir/printer.h"

namespace braze::lowering {
namespace {

std::string loops_text(const std::vector<Loop>& loops) {
  std::string text;
  for (const Loop& loop : loops) {
    text += fmt::format("{}{} {} < {}", text.empty() ? "" : ", ",
                        kLoopKindNames.at(static_cast<int>(loop.kind)), to_string(loop.variable),
                        to_string(loop.extent()));
  }
  return "(" + text + ")";
}

std::string kernel_text(const std::string& keyword, const Kernel& kernel) {
  std::string text = keyword + " " + loops_text(kernel.outer) + "\n";
  for (const Stage& stage : kernel.stages) {
    text += "  stage " + loops_text(stage.loops) + "\n";
    for (std::size_t id = 0; id < stage.body.size(); ++id) {
      text += fmt::format("    %{} = {}\n", id, to_string(stage.body[id]));
    }
  }
  return text;
}

std::string call_text(const Call& call) {
  std::string text = "call " + graph::to_string(call.callee) + "\n";
  const auto list = [&](std::string_view role, const std::vector<TensorRef>& refs) {
    for (const TensorRef& ref : refs) {
      text += fmt::format("  {} b{}[{}] {} {}\n", role, ref.buffer, to_string(ref.offset),
                          to_string(ref.type), to_string(ref.strides));
    }
  };
  list("argument", call.arguments);
  list("result", call.results);
  for (const auto& [operand, kernel] : call.prologues)
    text += kernel_text(fmt::format("prologue {}", operand), kernel);
  return call.epilogue ? text + kernel_text("epilogue", *call.epilogue) : text;
}

std::string operation_text(const Instr& instr) {
  const auto place = [&] { return fmt::format("b{}[{}]", instr.buffer, to_string(instr.expr)); };
  const std::string_view op = op_info(instr.op).name;
  switch (instr.kind) {
    case Instr::Kind::Constant:
      return "constant " + graph::to_string(instr.constant);
    case Instr::Kind::Index:
      return "index " + to_string(instr.expr);
    case Instr::Kind::Test:
      return "test " + to_string(instr.expr);
    case Instr::Kind::Clamp:
      return "clamp " + to_string(instr.expr);
    case Instr::Kind::Apply:
      return std::string(op);
    case Instr::Kind::Load:
      return "load " + place();
    case Instr::Kind::Scan:
      return fmt::format("scan {}", op);
    case Instr::Kind::Store:
      return fmt::format("store {} #{}", place(), instr.tag);
    case Instr::Kind::Reduce:
      return fmt::format("reduce {} {} #{}", op, place(), instr.tag);
    default:
      return fmt::format("assert #{}", instr.tag);
  }
}

}  // namespace

std::string to_string(const Instr& instr) {
  std::string text = fmt::format("{} {}", dtype_name(instr.dtype), operation_text(instr));
  for (const InstrId operand : instr.operands) text += fmt::format(" %{}", operand);
  if (instr.predicate != kAlways) text += fmt::format(" if %{}", instr.predicate);
  return text;
}

std::string to_string(const ProgramStep& step) {
  const auto* kernel = std::get_if<Kernel>(&step.action);
  return kernel != nullptr ? kernel_text("kernel", *kernel)
                           : call_text(std::get<Call>(step.action));
}

std::string to_string(const Program& program) {
  std::string text = symbols_text(program.hints, program.lower_bounds);
  for (std::size_t id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    text +=
        fmt::format("b{} = {} {} {} {}{}\n", id, kBufferKindNames.at(static_cast<int>(buffer.kind)),
                    buffer.index, to_string(buffer.type), to_string(buffer.strides),
                    buffer.is_frozen_input ? " frozen" : "");
  }
  for (const node::Assert& fault : program.faults) text += graph::to_string(NodeKind(fault)) + "\n";
  for (const Origin& origin : program.origins)
    text += fmt::format("origin {:?} {:?} {:?}\n", origin.op, origin.name, origin.location);
  for (const ProgramStep& step : program.steps) {
    text += (step.joins_previous ? "and " : "") + to_string(step);
    if (!step.origins.empty()) text += fmt::format("  from {}\n", step.origins);
  }
  return text;
}

}  // namespace braze::lowering
