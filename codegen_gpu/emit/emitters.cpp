#include "codegen_gpu/emit/emitters.h"

namespace braze::codegen_gpu {

Candidates emit_step(const ProgramStep& step, const EmitContext& context) {
  const auto* call = std::get_if<Call>(&step.action);
  if (call == nullptr) return emit_loops(std::get<Kernel>(step.action), context);
  if (std::holds_alternative<node::ArgSort>(call->callee)) return emit_sort(*call, context);
  if (attention_settings(call->callee) != nullptr) return emit_attention(*call, context);
  return is_any_gemm(call->callee) ? emit_gemm(*call, context) : Candidates();
}

}  // namespace braze::codegen_gpu
