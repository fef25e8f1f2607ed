#pragma once

// The text that precedes the kernels of every program, after BZ_WAVE, BZ_CORES and BZ_ALIGNMENT are
// defined. hiprtc, NVRTC and the emulator all compile it.

#include "codegen_gpu/prelude/attention_decode.h"
#include "codegen_gpu/prelude/attention_gradient.h"
#include "codegen_gpu/prelude/attention_tiled.h"
#include "codegen_gpu/prelude/division.h"
#include "codegen_gpu/prelude/functions.h"
#include "codegen_gpu/prelude/gemm.h"
#include "codegen_gpu/prelude/grouped.h"
#include "codegen_gpu/prelude/sort.h"
#include "codegen_gpu/prelude/writes.h"
