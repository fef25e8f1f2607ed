#pragma once

#include <string>
#include <string_view>

namespace braze {

/// The release of braze, such as "0.1.0".
std::string_view version();

/// The linker's hash of the program or module that holds the core, in hexadecimal.
const std::string& build_id();

}  // namespace braze
