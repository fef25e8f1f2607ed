# The prelude is compiled with each kernel at run time, so the library holds it as text.
file(GLOB_RECURSE prelude_headers CONFIGURE_DEPENDS prelude/*.h)
set(embedded_prelude ${CMAKE_CURRENT_BINARY_DIR}/prelude_source.cpp)
set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_prelude.cmake)
add_custom_command(
  OUTPUT ${embedded_prelude}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${embedded_prelude}
          -P ${embed_script}
  DEPENDS ${prelude_headers} ${embed_script}
  VERBATIM)

braze_library(
  USES braze_lowering braze_runtime braze_jit braze_cache DNNL::dnnl
  GENERATED ${embedded_prelude})

# A library file that is named after an ISA is compiled for it.
set(isa_names sse42 avx2 avx512)
set(isa_levels x86-64-v2 x86-64-v3 x86-64-v4)
foreach(isa level IN ZIP_LISTS isa_names isa_levels)
  file(GLOB isa_sources CONFIGURE_DEPENDS library/*_${isa}.cpp)
  set_source_files_properties(${isa_sources} PROPERTIES COMPILE_OPTIONS -march=${level})
endforeach()
