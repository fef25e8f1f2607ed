#pragma once

// The text that precedes every generated CPU kernel. It is parsed without system headers, so
// it holds little but templates. docs/numerics.md states what they compute.

#include "codegen_cpu/prelude/arithmetic.h"
#include "codegen_cpu/prelude/convert.h"
#include "codegen_cpu/prelude/division.h"
#include "codegen_cpu/prelude/exponential.h"
#include "codegen_cpu/prelude/logarithm.h"
#include "codegen_cpu/prelude/memory.h"
#include "codegen_cpu/prelude/transpose.h"
#include "codegen_cpu/prelude/trigonometry.h"
#include "codegen_cpu/prelude/vector.h"
