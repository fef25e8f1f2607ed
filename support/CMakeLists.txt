braze_library(USES fmt::fmt Threads::Threads PRIVATE spdlog::spdlog xxhash)
target_include_directories(braze_support PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_options(braze_support INTERFACE LINKER:--build-id)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS BRAZE_VERSION="${PROJECT_VERSION}")
