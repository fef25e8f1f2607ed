#pragma once

#include "codegen_cpu/kernels/gemm/blocked.h"
#include "codegen_cpu/kernels/gemm/depthwise.h"
#include "codegen_cpu/kernels/gemm/depthwise_gradient.h"
#include "codegen_cpu/kernels/gemm/streaming.h"
#include "codegen_cpu/kernels/gemm/winograd.h"

namespace braze::codegen_cpu::BRAZE_ISA {

inline Index gemm_scratch_floats(const Gemm& gemm, const Blocking& blocking) {
  switch (blocking.method) {
    case GemmMethod::PackLeft:
    case GemmMethod::PackRight:
      return BlockedScratch(gemm, blocking).end;
    case GemmMethod::Depthwise:
      return depthwise_scratch_floats(gemm, blocking);
    case GemmMethod::DepthwiseGradient:
      return depthwise_gradient_scratch_floats(gemm, blocking);
    case GemmMethod::Winograd2:
      return WinogradGemm<2>::Parts(gemm, blocking).end;
    case GemmMethod::Winograd4:
      return WinogradGemm<4>::Parts(gemm, blocking).end;
    default:
      return blocking.streamed * blocking.packed;
  }
}

inline std::size_t gemm_scratch_bytes(const Gemm& gemm, const Blocking& blocking) {
  return gemm_scratch_floats(gemm, blocking) * sizeof(Real);
}

inline void multiply(const Gemm& gemm, const Blocking& blocking, const Region& region,
                     std::byte* scratch) {
  auto* floats = reinterpret_cast<Real*>(scratch);
  switch (blocking.method) {
    case GemmMethod::PackLeft:
    case GemmMethod::PackRight:
      return BlockedGemm(gemm, blocking, floats).run(region);
    case GemmMethod::Depthwise:
      return depthwise(gemm, blocking, region, floats);
    case GemmMethod::DepthwiseGradient:
      return depthwise_gradient(gemm, blocking, region, floats);
    case GemmMethod::Winograd2:
      return WinogradGemm<2>(gemm, blocking, floats).run(region);
    case GemmMethod::Winograd4:
      return WinogradGemm<4>(gemm, blocking, floats).run(region);
    default:
      return stream_gemm(gemm, blocking, region, floats);
  }
}

inline void pack_panel(const Gemm& gemm, const Blocking& blocking, Index column, void* to) {
  auto* packed = static_cast<Real*>(to);
  const Panel panel = panel_at(column, gemm.columns, packed + column * gemm.taps * gemm.channels);
  switch (blocking.method) {
    case GemmMethod::Depthwise:
      return pack_depthwise(gemm, column, column + panel.count, panel.data);
    case GemmMethod::Winograd2:
      return WinogradGemm<2>::pack(gemm, column, packed);
    case GemmMethod::Winograd4:
      return WinogradGemm<4>::pack(gemm, column, packed);
    default:
      return pack_blocks(gemm, blocking, panel);
  }
}

inline MemoryRuns first_weights(const Gemm& gemm, const Blocking& blocking, const Region& region) {
  switch (blocking.method) {
    case GemmMethod::Winograd2:
      return WinogradGemm<2>::first_weights(gemm, region);
    case GemmMethod::Winograd4:
      return WinogradGemm<4>::first_weights(gemm, region);
    default:
      const BlockOrder order(gemm, blocking, region);
      return order.first_weights(order.first());
  }
}

inline constexpr GemmKernel kGemm{kLanes,   kPanelLanes, kStrip,       gemm_scratch_bytes,
                                  multiply, pack_panel,  first_weights};

}  // namespace braze::codegen_cpu::BRAZE_ISA
