#include "codegen_cpu/kernel_emitter.h"

#include <fmt/ranges.h>

#include <set>

#include "codegen_cpu/stage_emitter.h"
#include "lowering/expression_printer.h"

namespace braze {
namespace {

constexpr std::int64_t kCacheLine = 64;
/// A Local buffer this small is an array on the stack, which LLVM may keep in registers.
constexpr std::int64_t kMaxStackBytes = 256;

Expr granules_of(const Run& run) { return ceil_div(run.loop.extent(), run.granule); }

Expr bytes_of(const Buffer& buffer) { return buffer.type.shape[0] * byte_size(buffer.type.dtype); }

bool is_on_stack(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::Local && bytes_of(buffer).is_constant() &&
         provably_le(bytes_of(buffer), kMaxStackBytes);
}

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

/// Finds the row and the runs that `unit` starts, and moves `unit` past them.
void emit_unit_decoding(const Schedule& schedule, CodeWriter& out) {
  out.line("u64 rest = unit;");
  const auto take = [&](const Expr& variable, const Expr& count, std::int64_t scale) {
    out.line("const i64 {} = rest % u64({}) * {};", to_string(variable), to_string(count), scale);
    out.line("rest /= u64({});", to_string(count));
  };
  for (auto run = schedule.runs.rbegin(); run != schedule.runs.rend(); ++run) {
    take(run->start, granules_of(*run), run->granule);
    std::string length = fmt::format("(end - unit) * {}", run->granule);
    if (run->longest > 0) length = fmt::format("min({}, {})", length, run->longest);
    out.line("const i64 {}_end = min({} + {}, {});", to_string(run->loop.variable),
             to_string(run->start), length, to_string(run->loop.extent()));
  }
  const std::vector<Loop>& outer = schedule.detached.kernel.outer;
  for (auto loop = outer.rbegin(); loop != outer.rend(); ++loop)
    take(loop->variable, loop->extent(), 1);
  if (schedule.runs.empty()) {
    out.line("++unit;");
  } else {
    const Run& run = schedule.runs.back();
    out.line("unit += ({}_end - {} + {}) / {};", to_string(run.loop.variable), to_string(run.start),
             run.granule - 1, run.granule);
  }
}

}  // namespace

EmittedKernel emit_kernel(const Schedule& schedule) {
  const DetachedKernel& detached = schedule.detached;
  EmittedKernel result{{}, 1, 0};
  for (const Loop& loop : detached.kernel.outer) result.units *= loop.extent();
  for (const Run& run : schedule.runs) result.units *= granules_of(run);

  // Clang honours __restrict only on parameters, so the loops are a function of their own.
  std::vector<std::string> parameters{"i32* status", "const int* faults", "i64 begin", "i64 end"};
  std::vector<std::string> arguments{"status", "faults", "begin", "end"};
  std::vector<std::string> arrays;
  const std::set<int> symbols = symbols_of(detached);
  for (const int id : symbols) {
    parameters.push_back(fmt::format("i64 s{}", id));
    arguments.push_back(fmt::format("s{}", id));
  }
  for (std::size_t k = 0; k < detached.buffers.size(); ++k) {
    const Buffer& buffer = detached.buffers[k];
    const std::string_view type = storage_type(buffer.type.dtype);
    if (is_on_stack(buffer)) {
      arrays.push_back(fmt::format("{} b{}[{}];", type, k, to_string(buffer.type.shape[0])));
      continue;
    }
    parameters.push_back(fmt::format("{}* __restrict b{}", type, k));
    if (buffer.kind == Buffer::Kind::Local) {
      arguments.push_back(
          fmt::format("({}*)(scratch + {})", type, to_string(result.scratch_bytes)));
      result.scratch_bytes += ceil_div(bytes_of(buffer), kCacheLine) * kCacheLine;
    } else {
      arguments.push_back(fmt::format("({}*)buffers[ids[{}]]", type, k));
    }
  }

  CodeWriter out;
  out.block("namespace bz", [&] {
    out.block(fmt::format("static void loops({})", fmt::join(parameters, ", ")), [&] {
      out.block("for (i64 unit = begin; unit < end;)", [&] {
        emit_unit_decoding(schedule, out);
        for (const std::string& array : arrays) out.line("{}", array);
        for (std::size_t k = 0; k < schedule.stages.size(); ++k) emit_stage(schedule, k, out);
      });
    });
    out.block(fmt::format("extern \"C\" void {}(void* const* buffers, const int* ids, "
                          "const i64* symbols, i32* status, const int* faults, i64 begin, "
                          "i64 end, char* scratch)",
                          kKernelSymbol),
              [&] {
                for (const int id : symbols) out.line("const i64 s{0} = symbols[{0}];", id);
                out.line("loops({});", fmt::join(arguments, ", "));
              });
  });
  result.source = out.text();
  return result;
}

}  // namespace braze
