braze_embed(prelude_source prelude/prelude.h)
braze_library(USES braze_codegen braze_cache DNNL::dnnl GENERATED prelude_source.cpp)
add_subdirectory(kernels)
