#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "codegen_cpu/library/product_choice.h"
#include "jit/loaded_code.h"
#include "runtime/step.h"

namespace braze {

/// Contiguous rows of float32.
struct RowsInMemory {
  BufferId buffer = 0;
  Expr offset, stride;
};

/// Generated code that takes a region of a product's result, whose rows count across batches.
struct Epilogue {
  using Function = void(void* const* buffers, const int* ids, const std::int64_t* symbols,
                        const Region* region, const float* values, std::int64_t stride);

  std::shared_ptr<const LoadedCode> code;
  Function* function = nullptr;
  std::vector<BufferId> buffer_ids;
  double cycles_per_element = 0;
  std::vector<RowsInMemory> companions;
};

struct ProductSettings {
  Isa isa = Isa::Sse42;
  /// Used wherever it serves the sizes of a call, which a prepacked way always does. Otherwise the
  /// cost model picks one.
  std::optional<ProductWay> way = {};
  BufferId packed = -1;  ///< What packing_step() wrote, for a prepacked way.
};

/// With an epilogue, the step itself writes nothing to `out`.
std::shared_ptr<const Step> product_step(ProductCall call, ProductSettings settings,
                                         std::optional<Epilogue> epilogue);

/// Packs the right operand, which has no symbols, for the way of `settings`. `hints` are any
/// symbols for which the result is not empty.
std::shared_ptr<const Step> packing_step(ProductCall call, ProductSettings settings,
                                         std::vector<std::int64_t> hints);

}  // namespace braze
