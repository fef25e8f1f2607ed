#pragma once

#include "capture/values/axes.h"

namespace braze::capture::aten {

struct Complex {
  Value real, imag;
};

/// To and from a real tensor whose last axis holds the two parts, as memory does.
inline Value to_pairs(Complex z) {
  const int last = z.real.rank();
  return z.real.builder->concat({unsqueeze(z.real, last), unsqueeze(z.imag, last)}, last);
}
inline Complex from_pairs(Value x) {
  return {select(x, x.rank() - 1, 0), select(x, x.rank() - 1, 1)};
}

}  // namespace braze::capture::aten
