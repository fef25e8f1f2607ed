# The execution provider. ONNX Runtime opens it, and hands it the C API.
braze_library(TYPE MODULE PRIVATE braze_api)
target_include_directories(braze_onnx_runtime SYSTEM PRIVATE ${onnxruntime_INCLUDE_DIR})
target_compile_definitions(braze_onnx_runtime PRIVATE ORT_API_MANUAL_INIT)
# OpenMP's threads outlive a session, so the library stays loaded.
target_link_options(braze_onnx_runtime PRIVATE LINKER:--exclude-libs,ALL,--no-undefined,-z,nodelete)
