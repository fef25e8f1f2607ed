#!/bin/sh
# A compiler launcher that runs its first argument in place of CMake's compiler, the second.
compiler=$1
shift 2
exec $CMAKE_CXX_COMPILER_LAUNCHER "$compiler" "$@"
