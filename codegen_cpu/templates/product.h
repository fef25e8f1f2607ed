#pragma once

#include "codegen_cpu/templates/product_blocked.h"
#include "codegen_cpu/templates/product_depthwise.h"
#include "codegen_cpu/templates/product_streaming.h"

namespace braze::simd::BRAZE_ISA {

inline bool is_blocked(ProductMethod method) {
  return method == ProductMethod::PackLeft || method == ProductMethod::PackRight;
}

inline std::size_t product_scratch_bytes(const Product& product, const Blocking& blocking) {
  if (is_blocked(blocking.method)) return BlockedScratch(product, blocking).end * sizeof(float);
  return (product.taps + blocking.streamed) * blocking.packed * sizeof(float);
}

inline void multiply(const Product& product, const Blocking& blocking, const Region& region,
                     std::byte* scratch) {
  auto* floats = reinterpret_cast<float*>(scratch);
  if (is_blocked(blocking.method)) {
    BlockedProduct(product, blocking, floats).run(region);
  } else if (blocking.method == ProductMethod::Depthwise) {
    depthwise(product, blocking, region, floats);
  } else {
    stream_product(product, blocking, region, floats);
  }
}

inline constexpr ProductKernel kProduct{product_scratch_bytes, multiply};

}  // namespace braze::simd::BRAZE_ISA
