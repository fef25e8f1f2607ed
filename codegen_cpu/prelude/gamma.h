#pragma once

#include "codegen_cpu/prelude/logarithm.h"
#include "codegen_cpu/prelude/trigonometry.h"

namespace bz {

template <class T, int N>
BZ_INLINE Vec<T, N> lgamma(Vec<T, N> x) {
  constexpr T kStirlingConstant = 0.41893853320467274;  // (log(2 pi) - 1) / 2
  const Vec<T, N> a = abs(x), whole = round(a), r = a - whole;
  // gamma(a) is gamma(2 + r) over a factor, or from 2 on, times one.
  Vec<T, N> factor = where(whole == 0, fma(a, a, a), where(whole == 1, a, 1));
#pragma unroll
  for (int k = 1; k <= 5; ++k) factor = where(whole >= T(k + 2), factor * (a - T(k)), factor);
  const auto is_large = a >= T(7.5);
  const Vec<T, N> logarithm = log(where(is_large, a, factor)), inverse = 1 / a;
  const Vec<T, N> near =
      polynomial(r, Fit<T>::kLgamma) * r + where(whole < 2, 0 - logarithm, logarithm);
  const Vec<T, N> far =
      fma(a - T(0.5), logarithm - 1,
          fma(polynomial(inverse * inverse, Fit<T>::kStirling), inverse, kStirlingConstant));
  const Vec<T, N> positive = where(is_large, far, near);
  if (!any_lane(x < 0)) return positive;
  const Vec<T, N> sine = shifted_sin(abs(r) * T(kPi), 0) * T(1 / kPi);
  const Vec<T, N> reflected = where(abs(r) > 0, -(positive + log(a)) - log(sine), kInfinity);
  return where(x < 0, reflected, positive);
}

}  // namespace bz
