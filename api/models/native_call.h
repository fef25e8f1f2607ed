#pragma once

#include <span>
#include <vector>

#include "api/models/runner.h"

namespace braze::api {

/// A call from C++. The results are on the GPU only if an argument is.
std::vector<Tensor> call_natively(const Runner& runner, std::span<const DLTensor> arguments);

std::vector<DLTensor> views_of(std::span<const Tensor> tensors);

}  // namespace braze::api
