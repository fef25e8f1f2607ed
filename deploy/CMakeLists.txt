braze_library(USES braze_api braze_formats)

# The C++ API: this folder's objects and the tensors', which are all that it exports.
add_library(braze SHARED $<TARGET_OBJECTS:braze_deploy> $<TARGET_OBJECTS:braze_formats>
                         $<TARGET_OBJECTS:braze_runtime>)
target_link_libraries(braze PRIVATE $<BUILD_LOCAL_INTERFACE:braze_deploy>)
target_link_options(braze PRIVATE LINKER:--exclude-libs,ALL,--no-undefined)
target_compile_features(braze INTERFACE cxx_std_20)
set_target_properties(braze PROPERTIES
  LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
