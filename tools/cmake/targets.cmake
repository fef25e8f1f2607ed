function(braze_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${BRAZE_WERROR}>:-Werror>)
endfunction()

# Makes the current folder the library braze_<folder>, of every source under it but main.cpp and
# those of subfolders that have a CMakeLists.txt. Its headers may use the libraries in USES; only
# its sources may use those in PRIVATE.
function(braze_library)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "TYPE" "USES;PRIVATE;GENERATED")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(target braze_${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  file(GLOB inner RELATIVE ${PROJECT_SOURCE_DIR} */CMakeLists.txt)
  foreach(list ${inner})
    cmake_path(GET list PARENT_PATH own)
    list(FILTER sources EXCLUDE REGEX "/${own}/")
  endforeach()
  add_library(${target} ${arg_TYPE} ${sources} ${arg_GENERATED})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
  braze_warnings(${target})
endfunction()

# Generates <function>.cpp, in which <function>() returns the text of `header`: code that is
# compiled at run time. That header includes only others of its own folder.
function(braze_embed function header)
  cmake_path(ABSOLUTE_PATH header)
  cmake_path(GET header PARENT_PATH folder)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h)
  set(script ${PROJECT_SOURCE_DIR}/tools/cmake/embed_header.cmake)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME owner)
  add_custom_command(
    OUTPUT ${function}.cpp
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADER=${header} -DFUNCTION=${function}
            -DFOLDER=${owner} -P ${script}
    DEPENDS ${headers} ${script}
    VERBATIM)
endfunction()
