#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen_cpu/library/product_kernel.h"
#include "graph/storage.h"
#include "jit/isa.h"
#include "jit/loaded_code.h"
#include "runtime/step.h"

namespace braze {

/// Generated code that takes a region of a product's result, whose rows count across batches.
struct Epilogue {
  using Function = void(void* const* buffers, const int* ids, const std::int64_t* symbols,
                        const Region* region, const float* values, std::int64_t stride);

  std::shared_ptr<const LoadedCode> code;
  Function* function = nullptr;
  std::vector<BufferId> buffer_ids;
  double cycles_per_element = 0;
};

/// A Matmul or a Conv, with the layouts that matmul_step and conv_step ask for.
struct ProductCall {
  std::optional<node::Conv> conv;
  TensorRef left, right, out;
};

/// Whether braze's own kernels can do this call. oneDNN does the rest.
bool has_product_kernel(const ProductCall& call);

/// With an epilogue, the step itself writes nothing to `out`.
std::shared_ptr<const Step> product_step(ProductCall call, std::optional<Epilogue> epilogue,
                                         Isa isa);

/// Which kernel these sizes get, and why.
std::string describe_product(const ProductCall& call, std::span<const std::int64_t> symbols,
                             Isa isa);

}  // namespace braze
