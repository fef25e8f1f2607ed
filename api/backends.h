#pragma once

#include <memory>
#include <optional>

#include "api/options.h"
#include "codegen/backend.h"

namespace braze {

/// The backend for tensors in `memory`. Without that, its code is only to be listed, and a target
/// that names an architecture needs no GPU. `cache` may be null.
std::unique_ptr<Backend> choose_backend(const Options& options, std::optional<DLDevice> memory,
                                        const CodeStore* cache);

}  // namespace braze
