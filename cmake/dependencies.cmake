find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)

# Declares the imported target `name` from one header and one library.
function(braze_import name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

braze_import(xxhash xxhash.h xxhash)
find_package(ZLIB REQUIRED)
braze_import(zstd zstd.h zstd)

# LLVM's own CMake package would ask for all of its tools' libraries.
braze_import(llvm llvm/Config/llvm-config.h libLLVMSupport.a)
cmake_path(GET llvm_LIBRARY PARENT_PATH llvm_folder)
file(GLOB llvm_archives ${llvm_folder}/libLLVM*.a)
foreach(part CodeGen Frontend Driver Parse Serialization Sema APINotes Analysis Edit ASTMatchers AST
             Lex Basic Support)
  list(APPEND llvm_archives ${llvm_folder}/libclang${part}.a)
endforeach()
