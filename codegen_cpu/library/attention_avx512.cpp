#include "codegen_cpu/templates/attention.h"

constinit const braze::AttentionKernel braze::kAttentionAvx512 = simd::avx512::kAttention;
