#pragma once

#include <string_view>

namespace braze {

/// The release of braze, such as "0.1.0".
std::string_view version();

}  // namespace braze
