#include "codegen_cpu/library/gemm/prologue.h"

#include <algorithm>

#include "runtime/arena.h"

namespace braze::codegen_cpu {
namespace {

constexpr std::int64_t kCachedFloats = 1 << 15;

}  // namespace

BoundPrologue::BoundPrologue(const OperandKernel& prologue, const GemmProblem& problem,
                             const GemmKernel& kernel, GemmMethod method,
                             std::span<const std::int64_t> symbols)
    : prologue_(prologue),
      step_(prologue.kernel(symbols, 1)),
      buffer_((prologue.operand == 0 ? problem.operands.a : problem.operands.b).buffer),
      own_bytes_(aligned_size(static_cast<std::int64_t>(step_.work.scratch_bytes))) {
  const bool has_tiles = method == GemmMethod::PackLeft || method == GemmMethod::PackRight ||
                         method == GemmMethod::Tiles;
  const bool is_packed = (prologue.operand == 0) == (method == GemmMethod::PackLeft);
  const std::int64_t granule = !has_tiles ? kernel.lanes : is_packed ? kernel.panel : kernel.strip;
  const std::int64_t depth = problem.gemm.channels;
  lines_ = std::max<std::int64_t>(kCachedFloats / depth / granule, 1) * granule;
  // The prologue's units may stick out at both ends.
  lines_bytes_ =
      aligned_size((lines_ + 2 * prologue.lines_per_unit) * depth * std::int64_t{sizeof(float)});
}

void BoundPrologue::run(const GemmKernel& kernel, Gemm gemm, const Blocking& blocking,
                        Region region, const Frame& frame, std::byte* scratch) const {
  thread_local std::vector<void*> buffers;
  buffers.assign(frame.buffers, frame.buffers + prologue_.buffer_count);
  Frame own = frame;
  own.buffers = buffers.data();
  const bool is_left = prologue_.operand == 0;
  std::int64_t& begin = is_left ? region.row_begin : region.column_begin;
  std::int64_t& end = is_left ? region.row_end : region.column_end;
  const std::int64_t per_unit = prologue_.lines_per_unit;
  for (const std::int64_t last = end; begin < last; begin = end) {
    end = std::min(begin + lines_, last);
    // Both kernels address the whole operand, of which only these lines exist.
    const std::int64_t skipped = begin / per_unit * per_unit * gemm.channels;
    buffers[buffer_] = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(scratch) -
                                               skipped * sizeof(float));
    (is_left ? gemm.left : gemm.right) = buffers[buffer_];
    step_.run(own, begin / per_unit, divide_up(end, per_unit), scratch + lines_bytes_);
    kernel.run(gemm, blocking, region, scratch + scratch_bytes());
  }
}

}  // namespace braze::codegen_cpu
