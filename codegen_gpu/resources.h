#pragma once

#include <map>
#include <string>
#include <string_view>

#include "codegen_gpu/architecture.h"

namespace braze {

/// What a compiled kernel takes up.
struct Resources {
  int vector_registers = 0;  ///< On CDNA, the accumulation registers too.
  int scalar_registers = 0;
  int spilled_registers = 0;  ///< Vector registers.
  int private_bytes = 0;      ///< Memory for each thread: spills, and arrays that are indexed.
};

/// By kernel name, from a code object's metadata.
std::map<std::string, Resources> resources_of(std::string_view code_object);

std::string describe(const Resources& resources, std::int64_t lds_bytes, int threads,
                     const Architecture& architecture);

}  // namespace braze
