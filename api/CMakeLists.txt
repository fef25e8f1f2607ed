braze_library(USES braze_capture braze_codegen_cpu braze_codegen_gpu braze_files PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(braze_api braze_onnx_reader)

# The C++ API: these objects hold all that it exports.
add_library(braze SHARED $<TARGET_OBJECTS:braze_api> $<TARGET_OBJECTS:braze_files>
                         $<TARGET_OBJECTS:braze_capture> $<TARGET_OBJECTS:braze_runtime>)
target_link_libraries(braze PRIVATE $<BUILD_LOCAL_INTERFACE:braze_api>)
target_link_options(braze PRIVATE LINKER:--exclude-libs,ALL,--no-undefined)
target_compile_features(braze INTERFACE cxx_std_20)
set_target_properties(braze PROPERTIES
  LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
