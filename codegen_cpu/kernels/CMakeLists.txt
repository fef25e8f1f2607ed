# Makes an object library that may include the prelude, which only Clang can compile.
function(braze_simd_library target isa level)
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${target} PRIVATE BRAZE_ISA=${isa})
  # GCC's sanitizer libraries serve Clang's objects too, but for the check of function types.
  # Vectors wider than a register never leave their file, so how they are passed does not matter.
  target_compile_options(${target} PRIVATE -march=${level} -mprefer-vector-width=512
                                           -ffp-contract=off -fno-sanitize=function -Wno-psabi)
  set(launcher ${PROJECT_SOURCE_DIR}/tools/cmake/with_compiler.sh ${clang_PROGRAM})
  set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}")
endfunction()

set(real_sources float_kernels.cpp attention_kernels.cpp)
set(isas sse42 avx2 avx512)
set(levels x86-64-v2 x86-64-v3 x86-64-v4)
foreach(isa level IN ZIP_LISTS isas levels)
  braze_simd_library(braze_${isa} ${isa} ${level} kernels.cpp ${real_sources})
  braze_simd_library(braze_${isa}_float64 ${isa}::float64 ${level} ${real_sources})
  target_compile_definitions(braze_${isa}_float64 PRIVATE BRAZE_FLOAT64)
  foreach(target braze_${isa} braze_${isa}_float64)
    braze_warnings(${target})
    target_sources(braze_codegen_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
endforeach()
target_sources(braze_avx512 PRIVATE tile_kernels.cpp)
