find_package(GTest CONFIG REQUIRED)

# tests/core/FOLDER becomes the executable FOLDER_test, linked with braze_FOLDER.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders hip_double)
foreach(folder ${folders})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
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

set_source_files_properties(codegen_cpu/library_integer_test.cpp PROPERTIES
  COMPILE_OPTIONS -march=x86-64-v2)

# It has the real library's name, so braze takes it for a copy that the host has loaded.
add_library(hip_double SHARED hip_double/hip_double.cpp)
set_target_properties(hip_double PROPERTIES OUTPUT_NAME amdhip64 VERSION double)
target_include_directories(hip_double PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(api_test PRIVATE hip_double)
target_link_libraries(deploy_test PRIVATE hip_double)
