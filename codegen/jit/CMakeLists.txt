# LLVM is linked statically and hidden. ROCm and Triton bring their own into the process, and two
# copies of Clang that share one libLLVM abort it. As a shared library, this is linked only once.
braze_library(TYPE SHARED USES braze_support
  PRIVATE "$<LINK_GROUP:RESCAN,${llvm_archives}>" llvm ZLIB::ZLIB zstd ${CMAKE_DL_LIBS})
set_target_properties(braze_jit PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_options(braze_jit PRIVATE LINKER:--gc-sections,--no-undefined,--strip-all
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
