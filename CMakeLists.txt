cmake_minimum_required(VERSION 3.26)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(braze VERSION ${version} LANGUAGES CXX)

option(BRAZE_PYTHON "Build the Python module" ON)
option(BRAZE_TESTS "Build the core's tests" OFF)
option(BRAZE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

foreach(folder support graph capture lowering cache jit runtime codegen codegen_cpu codegen_gpu api
               tools)
  add_subdirectory(${folder})
endforeach()
if(BRAZE_PYTHON)
  add_subdirectory(python)
endif()
if(BRAZE_TESTS)
  enable_testing()
  add_subdirectory(tests/core)
endif()
