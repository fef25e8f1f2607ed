#pragma once

#include "capture/values/axes.h"

namespace braze::capture::aten {

struct Complex {
  Value real, imag;
};

/// To and from a real tensor whose last axis holds the two parts, as memory does.
Value to_pairs(Complex z);
Complex from_pairs(Value x);

}  // namespace braze::capture::aten
