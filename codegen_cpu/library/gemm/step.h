#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "codegen/jit/loaded_code.h"
#include "codegen_cpu/library/gemm/cost_model.h"
#include "runtime/step.h"

namespace braze::codegen_cpu {

/// Contiguous rows.
struct RowsInMemory {
  BufferId buffer = 0;
  Expr offset, stride;
  DType dtype = DType::F32;
};

/// Generated code that takes a region of a GEMM's result, whose rows count across batches.
struct Epilogue {
  using Function = void(void* const* buffers, const int* ids, const std::int64_t* symbols,
                        const Region* region, const void* values, std::int64_t stride);

  std::shared_ptr<const LoadedCode> code;
  Function* function = nullptr;
  std::vector<BufferId> buffer_ids;
  double cycles_per_element = 0;
  std::vector<RowsInMemory> epilogue_operands;
};

/// Gives a region of a result to its epilogue, or else copies it to `out`, which has `columns`.
void finish_region(const std::optional<Epilogue>& epilogue, const Operand& out,
                   std::int64_t columns, const Frame& frame, const Region& region,
                   const void* values, std::int64_t stride);

/// A kernel that writes the lines of an operand, each of which is contiguous.
struct OperandKernel {
  int operand = 0;
  Step kernel;
  std::int64_t lines_per_unit = 1;
  std::size_t buffer_count = 0;  ///< Of the frames that it gets.
};

struct GemmSettings {
  Isa isa = Isa::Sse42;
  /// Used wherever it serves the sizes of a call, which a prepacked algorithm always does.
  /// Otherwise the cost model picks one.
  std::optional<GemmAlgorithm> algorithm = {};
  BufferId packed = -1;  ///< What packing_step() wrote, for a prepacked algorithm.
};

/// With an epilogue, the step itself writes nothing to `out`.
Step gemm_step(GemmCall call, GemmSettings settings, std::optional<Epilogue> epilogue,
               std::optional<OperandKernel> prologue = {});

/// Packs the right operand, which has no symbols, for the algorithm of `settings`. `hints` are any
/// symbols for which the result is not empty.
Step packing_step(GemmCall call, GemmSettings settings, std::vector<std::int64_t> hints);

}  // namespace braze::codegen_cpu
