#pragma once

#include <memory>
#include <optional>

#include "api/compiler/options.h"
#include "codegen/backend.h"

namespace braze::api {

/// The backend for tensors in `memory`. Without that, its code is only to be listed, and a target
/// that names an architecture needs no GPU. `cache` may be null.
std::unique_ptr<Backend> choose_backend(const Options& options, std::optional<DLDevice> memory,
                                        const cache::CodeStore* cache);

}  // namespace braze::api
