# Finds what braze is built with, and names all that is missing at once.
if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()
set(missing "")

# `package` is the name on conda-forge. Further arguments go to find_package.
macro(braze_find package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing ${package})
  endif()
endmacro()

# Declares the imported target `name` from one header and one library.
macro(braze_import package name header library)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    list(APPEND missing ${package})
  endif()
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endmacro()

find_package(Threads REQUIRED)
braze_find(cxx-compiler OpenMP)
braze_find(fmt fmt CONFIG)
braze_find(spdlog spdlog CONFIG)
braze_find(dlpack dlpack CONFIG)
braze_find("'onednn=*=omp*'" dnnl CONFIG)
braze_find(nlohmann_json nlohmann_json CONFIG)
braze_find(cli11 CLI11 CONFIG)
braze_find(libonnx ONNX CONFIG)
braze_find(zlib ZLIB)
braze_import(xxhash xxhash xxhash.h xxhash)
braze_import(zstd zstd zstd.h zstd)
# LLVM's own CMake package would ask for all of its tools' libraries.
braze_import(llvmdev=19 llvm llvm/Config/llvm-config.h libLLVMSupport.a)
braze_import(clangdev=19 clang clang/Basic/Version.h libclangFrontend.a)
find_program(clang_PROGRAM clang++-19)
find_path(utfcpp_INCLUDE_DIR utf8/checked.h)
if(NOT utfcpp_INCLUDE_DIR)
  list(APPEND missing utfcpp)
endif()
find_path(onnxruntime_INCLUDE_DIR onnxruntime_ep_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT onnxruntime_INCLUDE_DIR)
  list(APPEND missing "'onnxruntime-cpp=*=*cpu'")
endif()
if(llvm_INCLUDE_DIR)
  file(STRINGS ${llvm_INCLUDE_DIR}/llvm/Config/llvm-config.h is_19 REGEX "LLVM_VERSION_MAJOR 19")
  if(NOT is_19 OR NOT clang_PROGRAM)
    list(APPEND missing llvmdev=19 clangdev=19)
  endif()
endif()

if(missing)
  list(REMOVE_DUPLICATES missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "braze cannot be built here, as libraries are missing. In a conda environment, "
    "install them with\n  conda install -c conda-forge ${missing}\n"
    "or create one from braze's environment.yml. A wheel from `./dev wheel` needs none of them.")
endif()

cmake_path(GET llvm_LIBRARY PARENT_PATH llvm_folder)
file(GLOB llvm_archives ${llvm_folder}/libLLVM*.a)
foreach(part CodeGen Frontend Driver Parse Serialization Sema APINotes Analysis Edit ASTMatchers AST
             Lex Basic Support)
  list(APPEND llvm_archives ${llvm_folder}/libclang${part}.a)
endforeach()
