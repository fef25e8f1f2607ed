braze_embed(gpu_prelude_source prelude/prelude.h)
braze_embed(emulated_builtins_source driver/emulator/builtins.h)
braze_library(
  USES braze_codegen braze_cache
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
  GENERATED gpu_prelude_source.cpp emulated_builtins_source.cpp)
