#include "codegen_cpu/kernels/attention/attention.h"

constinit const braze::codegen_cpu::AttentionKernel braze::codegen_cpu::kAttentionAvx2 =
    braze::codegen_cpu::avx2::kAttention;
