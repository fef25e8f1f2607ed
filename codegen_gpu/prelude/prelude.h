#pragma once

// The text that precedes the kernels of every HIP program, after BZ_WAVE and BZ_CORES are defined.
// hiprtc, NVRTC and the emulator all compile it, so only matrix_cores.h may need AMD's builtins.

#include "codegen_gpu/prelude/attention_decode.h"
#include "codegen_gpu/prelude/attention_gradient.h"
#include "codegen_gpu/prelude/attention_tiled.h"
#include "codegen_gpu/prelude/division.h"
#include "codegen_gpu/prelude/functions.h"
#include "codegen_gpu/prelude/product.h"
#include "codegen_gpu/prelude/sort.h"
#include "codegen_gpu/prelude/writes.h"
