#pragma once

#include <vector>

#include "capture/values/math.h"

namespace braze::capture::aten {

/// One source position of an interpolation along an axis, and its share of the result.
struct Tap {
  Value position;  ///< A whole number, in the dtype of the coordinate. It may be out of range.
  Value weight;
};

inline std::vector<Tap> linear_taps(Value coordinate) {
  const Value below = floor(coordinate);
  return {{below, 1 - (coordinate - below)}, {below + 1, coordinate - below}};
}

/// Keys' cubic kernel with parameter `a`, at a distance of up to 1, and from 1 to 2.
inline Value cubic_near(Value d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
inline Value cubic_far(Value d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

inline std::vector<Tap> cubic_taps(Value coordinate) {
  constexpr double kA = -0.75;
  const Value below = floor(coordinate);
  const Value t = coordinate - below;
  return {{below - 1, cubic_far(t + 1, kA)},
          {below, cubic_near(t, kA)},
          {below + 1, cubic_near(1 - t, kA)},
          {below + 2, cubic_far(2 - t, kA)}};
}

}  // namespace braze::capture::aten
