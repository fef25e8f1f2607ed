cmake_minimum_required(VERSION 3.20)
project(cpp_host LANGUAGES CXX)

add_subdirectory(${EXAMPLES} examples)

find_package(braze REQUIRED)
foreach(program traced_ops ${FROM_DOCS})
  cmake_path(GET program STEM name)
  add_executable(${name} ${program}.cpp)
  target_link_libraries(${name} PRIVATE braze::braze)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Werror)
endforeach()
