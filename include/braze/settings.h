#pragma once

#include <map>
#include <string>

#include "braze/visibility.h"

namespace braze {

/// Options by name, such as {{"freeze", "true"}}. They beat the BRAZE_ variables.
using Settings = std::map<std::string, std::string>;

/// How many threads a call uses. It is OpenMP's number until set, and again after setting 0.
BRAZE_API int thread_count();
BRAZE_API void set_thread_count(int count);

}  // namespace braze
