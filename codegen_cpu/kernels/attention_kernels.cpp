#include "codegen_cpu/kernels/attention/decode.h"
#include "codegen_cpu/kernels/attention/gradient.h"
#include "codegen_cpu/kernels/attention/short.h"
#include "codegen_cpu/kernels/attention/tiled.h"
#include "codegen_cpu/kernels/kernels.h"

namespace braze::codegen_cpu::BRAZE_ISA {
namespace {

std::size_t attention_scratch_bytes(AttentionMethod method, Index key_size, Index value_size) {
  const Index many = method == AttentionMethod::Short ? short_scratch_floats(key_size, value_size)
                                                      : panel_scratch_floats(key_size, value_size);
  return (method == AttentionMethod::Decode ? row_scratch_floats(value_size) : many) * sizeof(Real);
}

void attend(AttentionMethod method, const AttentionBlock& block, std::byte* scratch) {
  auto* floats = reinterpret_cast<Real*>(scratch);
  if (method == AttentionMethod::Tiled) return attend_in_panels(block, floats);
  if (method == AttentionMethod::Short) return ShortAttention(block, floats).run();
  for (Index query = 0; query < block.queries; ++query) attend_row(block, query, floats);
}

std::size_t gradient_scratch_bytes(Index key_size, Index value_size) {
  return GradientScratch(key_size, value_size).end * sizeof(Real);
}

void differentiate(const AttentionBlock& block, const AttentionGradients& gradients,
                   std::byte* scratch) {
  AttentionGradient(block, gradients, reinterpret_cast<Real*>(scratch)).run();
}

}  // namespace

constinit const AttentionKernelOf<Real> kAttention{kLanes, attention_scratch_bytes, attend,
                                                   gradient_scratch_bytes, differentiate};

}  // namespace braze::codegen_cpu::BRAZE_ISA
