cmake_minimum_required(VERSION 3.26)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(braze VERSION ${version} LANGUAGES CXX)

option(BRAZE_PYTHON "Build the Python module" ON)
option(BRAZE_TESTS "Build the core's tests" OFF)
option(BRAZE_FUZZERS "Build the fuzzers, which needs Clang" OFF)
option(BRAZE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Installed files find each other, and their libraries where they were when built.
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

foreach(folder support graph capture lowering cache jit runtime formats codegen codegen_cpu
               codegen_gpu api deploy tools)
  add_subdirectory(${folder})
endforeach()
if(BRAZE_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
if(BRAZE_TESTS)
  enable_testing()
  add_subdirectory(tests/core)
endif()
if(BRAZE_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
