#include "codegen_cpu/kernels/attention/attention.h"

constinit const braze::codegen_cpu::AttentionKernel braze::codegen_cpu::kAttentionSse42 =
    braze::codegen_cpu::sse42::kAttention;
