find_package(GTest CONFIG REQUIRED)

# tests/core/FOLDER becomes the executable FOLDER_test, linked with braze_FOLDER.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders gpu_double)
foreach(folder ${folders})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX instruction_models)
  if(NOT sources)
    continue()
  endif()
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE braze_${folder} GTest::gmock_main)
  # Optimizing the tests themselves takes longer than running them.
  target_compile_options(${folder}_test PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # hiprtc gives a thread a signal stack of its own, which ASan would then try to unmap.
  set(sanitizer_options ASAN_OPTIONS=use_sigaltstack=0
                        LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/known_leaks.txt)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "${sanitizer_options}")
endforeach()

set(models codegen_cpu/instruction_models.cpp)
braze_simd_library(sse42_models modelled_sse42 x86-64-v2 ${models})
braze_simd_library(avx512_models modelled_avx512 x86-64-v4 ${models})
target_link_libraries(codegen_cpu_test PRIVATE sse42_models avx512_models)

add_library(gpu_double SHARED gpu_double/gpu_double.cpp)
target_include_directories(gpu_double PUBLIC ${PROJECT_SOURCE_DIR})
# Each has the real library's name, so braze takes it for a copy that the host has loaded.
function(braze_double vendor name)
  add_library(${vendor}_double SHARED gpu_double/${vendor}.cpp)
  set_target_properties(${vendor}_double PROPERTIES OUTPUT_NAME ${name} VERSION double)
  target_link_libraries(${vendor}_double PUBLIC gpu_double)
  target_link_libraries(api_test PRIVATE -Wl,--no-as-needed ${vendor}_double)
endfunction()
braze_double(hip amdhip64)
braze_double(cuda cuda)
