#include "codegen_cpu/library/onednn/onednn.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"

namespace braze::codegen_cpu {
namespace {

/// oneDNN recognises a layout by its strides, even those of an axis of extent 1.
dnnl::memory::desc describe_matrix(Layout matrix) {
  for (const int axis : {1, 0}) {
    if (matrix.sizes[axis] == 1)
      matrix.strides[axis] = matrix.strides[1 - axis] == 1 ? matrix.sizes[1 - axis] : 1;
  }
  return onednn::describe(matrix);
}

}  // namespace

Step matmul_step(const TensorRef& a, const TensorRef& b, const TensorRef& out) {
  return [=](std::span<const std::int64_t> symbols, int threads) {
    const Operand left(a, symbols), right(b, symbols), result(out, symbols);
    if (result.empty() || left.empty()) return bind_zeros(result);
    // With few rows, the time goes to reading `b`.
    constexpr std::int64_t kFewestRows = 8;
    threads = onednn::threads_for(
        static_cast<double>(right.element_count()) * std::max(left.sizes[0], kFewestRows), threads);
    const onednn::ScopedThreads scope(threads);
    const dnnl::matmul::primitive_desc description(onednn::engine(), describe_matrix(left),
                                                   describe_matrix(right), describe_matrix(result),
                                                   onednn::attributes(), /*allow_empty=*/true);
    if (!description)
      fail(ErrorKind::Unsupported, "oneDNN cannot multiply {} by {}", to_string(left),
           to_string(right));
    const onednn::Primitive primitive(description, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
    return BoundStep{
        {.scratch_bytes = primitive.scratch_bytes(), .self_threaded = true},
        [=](const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/, std::byte* scratch) {
          const onednn::ScopedThreads scope(threads);
          primitive.run({left.address(frame), right.address(frame), result.address(frame)},
                        scratch);
        }};
  };
}

}  // namespace braze::codegen_cpu
