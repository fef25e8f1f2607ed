#pragma once

#include <array>
#include <optional>
#include <vector>

#include "codegen/jit/isa.h"
#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/library/operand.h"

namespace braze::codegen_cpu {

/// A Matmul or a Conv. A matmul's operands have any batch strides, and one stride of 1 in their
/// last two axes. Images are channels-last, and filters that or row-major.
struct GemmCall {
  std::optional<node::Conv> conv;
  TensorRef left, right, out;
  std::optional<TensorRef> right_zeros = {};
  WeightFormat weights = WeightFormat::F32;
  /// It is a ConvWeightGradient, depthwise or of one group: `left` is the gradient, and `right` the
  /// image. All three are channels-last.
  bool is_weight_gradient = false;
  /// It runs in tiles, with each element as this many terms. Only float32 has more than one.
  int tile_terms = 0;

  [[nodiscard]] bool is_float64() const { return out.type.dtype == DType::F64; }
  [[nodiscard]] bool has_pairs() const { return left.type.dtype == DType::BF16 && tile_terms == 0; }
  [[nodiscard]] bool is_integer() const { return out.type.dtype == DType::I32; }
};

GemmKernel gemm_kernel(const GemmCall& call, Isa isa);

/// Whether the tile kernels take two operands of this dtype as they are.
bool fits_tiles(DType dtype, Isa isa);

bool is_depthwise(const node::Conv& settings, const Shape& weight);
/// Whether there is a kernel for a dense weight of this shape.
bool has_conv_kernel(const node::Conv& settings, const Shape& weight, Isa isa);

/// Whether both operands can be read as 32-bit words that hold neighbours along the depth.
bool lies_in_pairs(const GemmCall& call);

/// Whether braze's own kernels can do this call. oneDNN does the rest.
bool has_gemm_kernel(const GemmCall& call, Isa isa);

/// What one row or column takes when it is packed in tiles.
std::int64_t tile_line_bytes(const GemmKernel& kernel, std::int64_t depth);

/// The side of a Winograd method's tiles, and 0 for the other methods.
int tile_side(GemmMethod method);

/// A call at known sizes, in the terms of the kernels: `batches` GEMMs of the same size.
class GemmProblem {
 public:
  GemmProblem(const GemmCall& call, std::span<const std::int64_t> symbols);
  GemmProblem(const GemmProblem&) = delete;
  GemmProblem& operator=(const GemmProblem&) = delete;
  ~GemmProblem() = default;

  /// What the rows of a region count: those of the result, or Winograd's tiles.
  [[nodiscard]] std::int64_t rows_for(GemmMethod method) const;
  /// The floats that one batch's right operand is packed into. A double counts as two.
  [[nodiscard]] std::int64_t packed_floats(GemmMethod method, const GemmKernel& kernel) const;
  /// The batches of a matmul share a packed operand, and the groups of a convolution do not.
  [[nodiscard]] std::int64_t all_packed_floats(GemmMethod method, const GemmKernel& kernel) const {
    return packed_floats(method, kernel) * (is_conv ? batches : 1);
  }
  [[nodiscard]] int result_bytes() const { return byte_size(operands.out.dtype); }
  [[nodiscard]] bool may_spread_error() const { return conv_.may_spread_error; }
  /// Sets `gemm.tiles` if the method needs them.
  void prepare_for(GemmMethod method);

  /// One batch's GEMM, but for `packed` and `finish`.
  [[nodiscard]] Gemm gemm_of(std::int64_t batch, const Frame& frame) const;
  /// Where that lies in the result.
  [[nodiscard]] std::int64_t first_row(std::int64_t batch) const {
    return is_conv ? 0 : batch * rows;
  }
  [[nodiscard]] std::int64_t first_column(std::int64_t batch) const {
    return is_conv ? batch * gemm.columns : 0;
  }

  struct {
    Operand a, b, out;
  } operands;
  Gemm gemm{};
  std::int64_t batches = 1;  ///< Of a convolution, its groups.
  std::int64_t rows = 0;     ///< 0 if the result is empty.
  bool is_conv = false;
  bool is_integer = false;
  bool uses_tiles = false;
  bool is_depthwise = false;
  bool fits_winograd = false;

 private:
  /// Windows with the memory that they point to.
  struct OwnedWindows {
    Windows windows{};
    std::array<std::vector<std::uint64_t>, Windows::kAxes> inside;
  };

  [[nodiscard]] int batch_rank() const { return operands.out.rank() - 2; }
  void merge_batch_axes();
  void count_in_pairs();
  void describe_matmul();
  void describe_conv(bool taps_innermost);
  void describe_weight_gradient();
  const Windows* describe_windows(OwnedWindows& owned, const Operand& pixels,
                                  std::span<const std::int64_t> counts,
                                  std::span<const std::int64_t> taps,
                                  std::span<const std::int64_t> steps) const;

  node::Conv conv_;
  std::optional<Operand> right_zeros_;
  OwnedWindows pixels_, tiles_;
};

}  // namespace braze::codegen_cpu
