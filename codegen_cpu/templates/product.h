#pragma once

#include "codegen_cpu/templates/product_blocked.h"
#include "codegen_cpu/templates/product_depthwise.h"
#include "codegen_cpu/templates/product_streaming.h"
#include "codegen_cpu/templates/product_winograd.h"

namespace braze::simd::BRAZE_ISA {

inline Index product_scratch_floats(const Product& product, const Blocking& blocking) {
  switch (blocking.method) {
    case ProductMethod::PackLeft:
    case ProductMethod::PackRight:
      return BlockedScratch(product, blocking).end;
    case ProductMethod::Depthwise:
      return depthwise_scratch_floats(product, blocking);
    case ProductMethod::Winograd2:
      return WinogradProduct<2>::Parts(product, blocking).end;
    case ProductMethod::Winograd4:
      return WinogradProduct<4>::Parts(product, blocking).end;
    default:
      return blocking.streamed * blocking.packed;
  }
}

inline std::size_t product_scratch_bytes(const Product& product, const Blocking& blocking) {
  return product_scratch_floats(product, blocking) * sizeof(float);
}

inline void multiply(const Product& product, const Blocking& blocking, const Region& region,
                     std::byte* scratch) {
  auto* floats = reinterpret_cast<float*>(scratch);
  switch (blocking.method) {
    case ProductMethod::PackLeft:
    case ProductMethod::PackRight:
      return BlockedProduct(product, blocking, floats).run(region);
    case ProductMethod::Depthwise:
      return depthwise(product, blocking, region, floats);
    case ProductMethod::Winograd2:
      return WinogradProduct<2>(product, blocking, floats).run(region);
    case ProductMethod::Winograd4:
      return WinogradProduct<4>(product, blocking, floats).run(region);
    default:
      return stream_product(product, blocking, region, floats);
  }
}

inline void pack_panel(const Product& product, const Blocking& blocking, Index column,
                       float* packed) {
  const Panel panel =
      panel_at(column, product.columns, packed + column * product.taps * product.channels);
  switch (blocking.method) {
    case ProductMethod::Depthwise:
      return pack_depthwise(product, column, column + panel.count, panel.data);
    case ProductMethod::Winograd2:
      return WinogradProduct<2>::pack(product, column, packed);
    case ProductMethod::Winograd4:
      return WinogradProduct<4>::pack(product, column, packed);
    default:
      return pack_blocks(product, blocking, panel);
  }
}

inline MemoryRuns first_weights(const Product& product, const Blocking& blocking,
                                const Region& region) {
  switch (blocking.method) {
    case ProductMethod::Winograd2:
      return WinogradProduct<2>::first_weights(product, region);
    case ProductMethod::Winograd4:
      return WinogradProduct<4>::first_weights(product, region);
    default:
      const BlockOrder order(product, blocking, region);
      return order.first_weights(order.first());
  }
}

inline constexpr ProductKernel kProduct{kLanes,   kPanelLanes, kStrip,       product_scratch_bytes,
                                        multiply, pack_panel,  first_weights};

}  // namespace braze::simd::BRAZE_ISA
