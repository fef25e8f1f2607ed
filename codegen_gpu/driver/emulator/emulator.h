#pragma once

#include "codegen_gpu/driver/driver.h"

namespace braze::codegen_gpu {

/// The name of the function that runs one thread of a kernel, given the addresses of its arguments.
std::string emulated_entry_name(int kernel);

std::shared_ptr<const Module> load_emulated(std::string_view object, int kernel_count,
                                            const Architecture& architecture, std::uint32_t seed);

}  // namespace braze::codegen_gpu
