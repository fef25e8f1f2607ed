braze_embed(prelude_source prelude/prelude.h)
braze_library(USES braze_codegen braze_cache DNNL::dnnl GENERATED prelude_source.cpp)

# A library file that is named after an ISA is compiled for it.
set(isa_names sse42 avx2 avx512)
set(isa_levels x86-64-v2 x86-64-v3 x86-64-v4)
foreach(isa level IN ZIP_LISTS isa_names isa_levels)
  file(GLOB isa_sources CONFIGURE_DEPENDS library/*_${isa}.cpp)
  set_source_files_properties(${isa_sources} PROPERTIES COMPILE_OPTIONS -march=${level})
endforeach()

# GCC stores 64-byte vectors into ASan's fake stack frames as if they were aligned, which faults.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize=address)
  file(GLOB widest_sources CONFIGURE_DEPENDS library/*_avx512.cpp)
  set_property(SOURCE ${widest_sources} APPEND PROPERTY COMPILE_OPTIONS
               --param=asan-use-after-return=0)
endif()
