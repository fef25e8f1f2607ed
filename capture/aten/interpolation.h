#pragma once

#include <vector>

#include "capture/value_math.h"

namespace braze::aten {

/// One source position of an interpolation along an axis, and its share of the result.
struct Tap {
  Value position;  ///< A whole number, in the dtype of the coordinate. It may be out of range.
  Value weight;
};

inline std::vector<Tap> linear_taps(Value coordinate) {
  const Value below = floor(coordinate);
  return {{below, 1 - (coordinate - below)}, {below + 1, coordinate - below}};
}

/// Keys' cubic convolution, with PyTorch's parameter.
inline std::vector<Tap> cubic_taps(Value coordinate) {
  constexpr double kA = -0.75;
  const auto near = [](Value d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
  const auto far = [](Value d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
  const Value below = floor(coordinate);
  const Value t = coordinate - below;
  return {
      {below - 1, far(t + 1)}, {below, near(t)}, {below + 1, near(1 - t)}, {below + 2, far(2 - t)}};
}

}  // namespace braze::aten
