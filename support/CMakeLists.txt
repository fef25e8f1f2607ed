braze_library(USES fmt::fmt Threads::Threads PRIVATE spdlog::spdlog xxhash)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS BRAZE_VERSION="${PROJECT_VERSION}")
