#include "codegen_cpu/library/onednn/matmul.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "codegen_cpu/library/batched_matmul.h"
#include "codegen_cpu/library/onednn/onednn.h"
#include "codegen_cpu/library/steps.h"
#include "support/log.h"

namespace braze::codegen_cpu {
namespace {

/// The last two axes of an operand, as BLAS describes them.
struct Matrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool transposed = false;
  std::int64_t leading = 0;  ///< The stride that is not 1.
};

std::optional<Matrix> as_matrix(const Layout& layout) {
  const std::size_t rank = layout.sizes.size();
  const std::int64_t rows = layout.sizes[rank - 2];
  const std::int64_t columns = layout.sizes[rank - 1];
  const std::int64_t down = layout.strides[rank - 2];
  const std::int64_t across = layout.strides[rank - 1];
  if ((columns == 1 || across == 1) && (rows == 1 || down >= columns)) {
    return Matrix{rows, columns, false, rows == 1 ? columns : down};
  }
  if ((rows == 1 || down == 1) && (columns == 1 || across >= rows)) {
    return Matrix{rows, columns, true, columns == 1 ? rows : across};
  }
  return std::nullopt;
}

/// oneDNN wants a broadcast axis as an extent of 1, and plausible strides on all such axes.
std::optional<dnnl::memory::desc> describe_operand(Layout layout) {
  const Matrix matrix = *as_matrix(layout);
  const int rank = static_cast<int>(layout.sizes.size());
  layout.strides[rank - 2] = matrix.transposed ? 1 : matrix.leading;
  layout.strides[rank - 1] = matrix.transposed ? matrix.leading : 1;
  std::int64_t reach = matrix.leading * (matrix.transposed ? matrix.columns : matrix.rows);
  for (int axis = rank - 3; axis >= 0; --axis) {
    if (layout.strides[axis] == 0) {
      layout.sizes[axis] = 1;
      layout.strides[axis] = reach;
    }
    reach = std::max(reach, layout.sizes[axis] * layout.strides[axis]);
  }
  return onednn::describe(layout);
}

/// Running a primitive costs microseconds more than a call of sgemm. It is also the slower one on a
/// single row, and on a large row-major `b`, which it does not pack.
bool prefers_sgemm(const BatchedMatmul& gemm) {
  constexpr double kSmallBatchedProducts = 1 << 18;
  constexpr std::int64_t kCachedElements = 1 << 18;
  constexpr std::int64_t kFewMatrices = 4;
  const Matrix a = *as_matrix(gemm.a);
  const Matrix b = *as_matrix(gemm.b);
  const std::int64_t results = gemm.out.element_count();
  if (!b.transposed && b.rows * b.columns > kCachedElements) return true;
  return results / (a.rows * b.columns) <= kFewMatrices &&
         (a.rows == 1 || static_cast<double>(results) * a.columns <= kSmallBatchedProducts);
}

std::optional<onednn::Primitive> make_primitive(const BatchedMatmul& gemm) {
  for (int axis = 0; axis < gemm.batch_rank(); ++axis) {
    if (gemm.a.strides[axis] == 0 && gemm.b.strides[axis] == 0) return std::nullopt;
  }
  const auto a = describe_operand(gemm.a);
  const auto b = describe_operand(gemm.b);
  const auto out = describe_operand(gemm.out);
  if (!a || !b || !out) return std::nullopt;
  const dnnl::matmul::primitive_desc description(onednn::engine(), *a, *b, *out,
                                                 onednn::attributes(), /*allow_empty=*/true);
  const bool has_sgemm = gemm.a.dtype == DType::F32;
  if (!description || (has_sgemm && onednn::is_reference(description))) return std::nullopt;
  log_debug("library", "matmul of {} and {}: {}", to_string(gemm.a), to_string(gemm.b),
            description.impl_info_str());
  return onednn::Primitive(description, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
}

class PrimitiveMatmul final : public BoundStep {
 public:
  PrimitiveMatmul(BatchedMatmul gemm, onednn::Primitive primitive, int threads)
      : gemm_(std::move(gemm)), primitive_(std::move(primitive)), threads_(threads) {}

  [[nodiscard]] Work work() const override {
    return {.scratch_bytes = primitive_.scratch_bytes(), .self_threaded = true};
  }

  void run(const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/,
           std::byte* scratch) const override {
    const onednn::ScopedThreads scope(threads_);
    primitive_.run({gemm_.a.address(frame), gemm_.b.address(frame), gemm_.out.address(frame)},
                   scratch);
  }

 private:
  BatchedMatmul gemm_;
  onednn::Primitive primitive_;
  int threads_;
};

/// One sgemm for each matrix, which is optimized code whatever the batch strides are.
class GemmMatmul final : public BoundStep {
 public:
  GemmMatmul(BatchedMatmul gemm, int threads)
      : gemm_(std::move(gemm)),
        a_(*as_matrix(gemm_.a)),
        b_(*as_matrix(gemm_.b)),
        batches_(gemm_.out.element_count() / (a_.rows * b_.columns)),
        threads_(threads) {}

  [[nodiscard]] Work work() const override { return {.self_threaded = true}; }

  void run(const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/,
           std::byte* /*scratch*/) const override {
    const onednn::ScopedThreads scope(threads_);
    std::atomic<dnnl_status_t> status = dnnl_success;
    const auto multiply_noting = [&](std::int64_t batch) {
      if (const dnnl_status_t own = multiply(frame, batch); own != dnnl_success) status = own;
    };
    if (threads_ > 1 && batches_ >= threads_) {
      // Inside a region, oneDNN starts no threads of its own.
#pragma omp parallel for schedule(static)
      for (std::int64_t batch = 0; batch < batches_; ++batch) multiply_noting(batch);
    } else {
      for (std::int64_t batch = 0; batch < batches_; ++batch) multiply_noting(batch);
    }
    onednn::check(status, "multiply matrices");
  }

 private:
  [[nodiscard]] dnnl_status_t multiply(const Frame& frame, std::int64_t batch) const {
    const auto matrix = [&](const Operand& operand) {
      return operand.data(frame) + offset_of(batch, operand, gemm_.batch_rank());
    };
    return dnnl_sgemm(a_.transposed ? 'T' : 'N', b_.transposed ? 'T' : 'N', a_.rows, b_.columns,
                      a_.columns, 1.0F, matrix(gemm_.a), a_.leading, matrix(gemm_.b), b_.leading,
                      0.0F, matrix(gemm_.out), b_.columns);
  }

  BatchedMatmul gemm_;
  Matrix a_, b_;
  std::int64_t batches_;
  int threads_;
};

}  // namespace

bool is_blas_matrix(const Layout& layout) { return as_matrix(layout).has_value(); }

std::unique_ptr<const BoundStep> bind_matmul(Operand a, Operand b, Operand out, int threads) {
  const std::int64_t depth = a.sizes.back();
  if (out.empty() || depth == 0) return bind_zeros(out);
  if (!is_blas_matrix(a) || !is_blas_matrix(b)) {
    fail(ErrorKind::Internal, "cannot multiply {} by {}", to_string(a), to_string(b));
  }
  BatchedMatmul gemm{std::move(a), std::move(b), std::move(out)};
  gemm.simplify();

  // With few rows, the time goes to reading `b`.
  constexpr double kFewestRows = 8;
  const auto rows = static_cast<double>(gemm.a.sizes[gemm.batch_rank()]);
  const double products = static_cast<double>(gemm.out.element_count()) * depth;
  threads = onednn::threads_for(products * std::max(1.0, kFewestRows / rows), threads);
  const onednn::ScopedThreads scope(threads);
  const bool has_sgemm = gemm.a.dtype == DType::F32 && gemm.b.dtype == DType::F32;
  if (auto primitive = has_sgemm && prefers_sgemm(gemm) ? std::nullopt : make_primitive(gemm)) {
    return std::make_unique<PrimitiveMatmul>(std::move(gemm), std::move(*primitive), threads);
  }
  if (!has_sgemm) {
    fail(ErrorKind::Unsupported, "oneDNN cannot multiply {} by {}", to_string(gemm.a),
         to_string(gemm.b));
  }
  log_debug("library", "matmul of {} and {}: sgemm", to_string(gemm.a), to_string(gemm.b));
  return std::make_unique<GemmMatmul>(std::move(gemm), threads);
}

std::shared_ptr<const Step> matmul_step(TensorRef a, TensorRef b, TensorRef out) {
  return make_step([a = std::move(a), b = std::move(b), out = std::move(out)](
                       std::span<const std::int64_t> symbols, int threads) {
    return bind_matmul({a, symbols}, {b, symbols}, {out, symbols}, threads);
  });
}

}  // namespace braze::codegen_cpu
