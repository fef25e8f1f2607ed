braze_embed(hip_prelude_source prelude/prelude.h)
braze_embed(emulated_hip_source emulator/emulated_hip.h)
braze_library(
  USES braze_codegen braze_jit braze_cache
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
  GENERATED hip_prelude_source.cpp emulated_hip_source.cpp)
