find_package(GTest CONFIG REQUIRED)

# tests/core/FOLDER becomes the executable FOLDER_test, linked with braze_FOLDER.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders gpu_double)
foreach(folder ${folders})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX library_integer_test)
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

# It instantiates the kernels with models of instructions that the host may lack.
braze_simd_library(integer_test modelled x86-64-v2 codegen_cpu/library_integer_test.cpp)
# CMake leaves out the folders that its own compiler searches anyway.
get_target_property(gtest_folder GTest::gtest INTERFACE_INCLUDE_DIRECTORIES)
list(GET gtest_folder 0 gtest_folder)
target_compile_options(integer_test PRIVATE -isystem${gtest_folder})
target_link_libraries(codegen_cpu_test PRIVATE integer_test)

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
