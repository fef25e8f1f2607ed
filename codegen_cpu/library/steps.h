#pragma once

#include <optional>

#include "codegen/jit/isa.h"
#include "codegen_cpu/library/gemm/step.h"
#include "graph/ir/standard_attention.h"
#include "graph/ir/storage.h"
#include "runtime/step.h"
#include "runtime/tensor.h"

// The steps that are not generated. Each computes the node of the same name in graph/ir/graph.h.
// Any extent may be 0 or 1 at run time, and an axis of extent 1 may have any stride.

namespace braze::codegen_cpu {

/// In oneDNN. `image` and `out` are dense and channels-last; `weight` is that or row-major.
Step conv_step(TensorRef image, TensorRef weight, TensorRef out, node::Conv settings);

/// False where oneDNN has only its reference code for dense operands of these sizes, or none.
bool has_fast_conv(std::span<const Layout, 3> image_weight_and_out, const node::Conv& settings);

struct PackedConv {
  std::int64_t floats = 0;  ///< Of the packed weight.
  Step packing;
  Step conv;
};

/// conv_step with a step of its own that packs the weight, which has no symbols, into `packed`.
/// Sizes that need another layout than the hinted ones still pack on each call.
std::optional<PackedConv> packed_conv_steps(const TensorRef& image, const TensorRef& weight,
                                            const TensorRef& out, const node::Conv& settings,
                                            std::span<const std::int64_t> hints, BufferId packed);

/// The last stride is 1, or for the mask 0 or 1; the others are free.
struct AttentionCall {
  StandardAttention settings;
  std::vector<TensorRef> arguments, results;
  std::optional<Epilogue> score_mod = {};
  std::optional<TensorRef> blocks = {};  ///< The input of a block_mask(), with any strides.
};

Step attention_step(AttentionCall call, Isa isa);

/// Which kernel these sizes get, and why.
std::string describe_attention(const AttentionCall& call, std::span<const std::int64_t> symbols,
                               Isa isa);

/// Any dtype and any strides.
Step arg_sort_step(TensorRef in, TensorRef out, node::ArgSort settings, Isa isa);

/// Both are row-major.
Step fft_step(TensorRef in, TensorRef out, node::Fft settings, Isa isa);

/// Each argument is contiguous along its last axis, and `out` is row-major.
Step embedding_bag_step(std::vector<TensorRef> arguments, TensorRef out, Isa isa);

}  // namespace braze::codegen_cpu
