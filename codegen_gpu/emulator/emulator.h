#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "codegen_gpu/module.h"

namespace braze {

/// C++ for the host: what hiprtc would provide, the program's text as it is, and entry points.
std::string emulated_source(const HipProgram& program);

/// Runs the object code of an emulated_source(), on the calling thread. Each thread of a block runs
/// until it has to wait for others. With a `seed` other than 0, blocks, waves and lanes take their
/// turns in a random order.
std::shared_ptr<const Module> load_emulated(std::string_view object, int kernel_count, int wave,
                                            std::uint32_t seed);

}  // namespace braze
