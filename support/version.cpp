#include "support/version.h"

namespace braze {

std::string_view version() { return BRAZE_VERSION; }

}  // namespace braze
