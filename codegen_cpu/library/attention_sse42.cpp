#include "codegen_cpu/templates/attention.h"

constinit const braze::AttentionKernel braze::kAttentionSse42 = simd::sse42::kAttention;
