#pragma once

// The CPU's SIMD library. It is the text that precedes every generated kernel, and kernels/
// includes it. It uses Clang's vector types, and no system header. docs/numerics.md states what
// they compute.

#include "codegen_cpu/prelude/arithmetic.h"
#include "codegen_cpu/prelude/convert.h"
#include "codegen_cpu/prelude/division.h"
#include "codegen_cpu/prelude/exponential.h"
#include "codegen_cpu/prelude/gamma.h"
#include "codegen_cpu/prelude/logarithm.h"
#include "codegen_cpu/prelude/memory.h"
#include "codegen_cpu/prelude/transpose.h"
#include "codegen_cpu/prelude/trigonometry.h"
#include "codegen_cpu/prelude/vector.h"
