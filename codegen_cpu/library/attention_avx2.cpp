#include "codegen_cpu/templates/attention.h"

constinit const braze::AttentionKernel braze::kAttentionAvx2 = simd::avx2::kAttention;
