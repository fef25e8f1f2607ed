#include "codegen_cpu/emit/entry_point.h"

#include <fmt/ranges.h>

#include "codegen/expression_printer.h"

namespace braze::codegen_cpu {
namespace {

std::set<int> symbols_of(const DetachedKernel& detached) {
  std::set<int> symbols;
  const auto collect = [&](const Expr& expr) {
    expr.for_each_variable([&](const Atom& atom) {
      if (atom.kind == AtomKind::Symbol) symbols.insert(atom.id);
    });
  };
  for (const Loop& loop : detached.kernel.outer) collect(loop.extent());
  for (const Stage& stage : detached.kernel.stages) {
    for (const Loop& loop : stage.loops) collect(loop.extent());
    for (const Instr& instr : stage.body) collect(instr.expr);
  }
  for (const Buffer& buffer : detached.buffers) {
    if (buffer.kind == Buffer::Kind::Local) collect(buffer.type.shape[0]);
  }
  return symbols;
}

}  // namespace

EntryPoint::EntryPoint(const DetachedKernel& detached)
    : detached_(detached), symbols_(symbols_of(detached)) {
  for (const int id : symbols_) add_argument(fmt::format("i64 s{}", id), fmt::format("s{}", id));
}

void EntryPoint::add_argument(std::string declaration, std::string value) {
  declarations_.push_back(std::move(declaration));
  values_.push_back(std::move(value));
}

void EntryPoint::add_buffer(BufferId id, const std::optional<std::string>& address) {
  const std::string_view type = storage_type(detached_.buffers[id].type.dtype);
  add_argument(
      fmt::format("{}* __restrict b{}", type, id),
      fmt::format("({}*)({})", type, address.value_or(fmt::format("buffers[ids[{}]]", id))));
}

std::string EntryPoint::source(std::string_view more_parameters,
                               const std::function<void(CodeWriter&)>& body) const {
  CodeWriter out;
  out.block("namespace bz", [&] {
    out.block(fmt::format("static void loops({})", fmt::join(declarations_, ", ")),
              [&] { body(out); });
    out.block(fmt::format("extern \"C\" void {}(void* const* buffers, const int* ids, "
                          "const i64* symbols, {})",
                          kKernelSymbol, more_parameters),
              [&] {
                for (const int id : symbols_) out.line("const i64 s{0} = symbols[{0}];", id);
                out.line("loops({});", fmt::join(values_, ", "));
              });
  });
  return out.text();
}

}  // namespace braze::codegen_cpu
