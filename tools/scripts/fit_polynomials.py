"""Prints codegen_cpu/prelude/coefficients.h. Each fit's error goes to standard error, and so do
the coefficients of erfinv."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import mpmath as mp
import numpy as np

Function = Callable[[Any], Any]
mp.mp.dps = 50


def least_squares(columns: Any, target: Any) -> Any:
    """Solves by Gram-Schmidt, because numpy.linalg has no long double."""
    count = len(columns)
    rows = np.vstack([columns, target])
    upper = np.zeros((count, count + 1), np.longdouble)
    for k in range(count):
        rows[k] /= np.sqrt(rows[k] @ rows[k])
        upper[k, k] = rows[k] @ columns[k]
        upper[k, k + 1 :] = rows[k + 1 :] @ rows[k]
        rows[k + 1 :] -= np.outer(upper[k, k + 1 :], rows[k])
    solution = np.zeros(count, np.longdouble)
    for k in reversed(range(count)):
        solution[k] = (upper[k, count] - upper[k, :count] @ solution) / upper[k, k]
    return solution


def fit(
    dtype: Any, terms: int, span: tuple[float, float], function: Function, weight: Function
) -> tuple[list[float], float]:
    """Minimizes the largest weighted error by Lawson's iteration. Rounds one coefficient at a
    time, so that the later ones make up for it. Returns the coefficients and that error."""
    low, high = span
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(300) + 0.5) / 300)

    def sample(f: Function) -> Any:
        return np.array([np.longdouble(str(mp.mpf(f(mp.mpf(x))))) for x in nodes])

    weights = abs(sample(weight))
    rest = sample(function) * weights
    columns = np.array([weights * nodes.astype(np.longdouble) ** k for k in range(terms)])
    coefficients = []
    for k in range(terms):
        emphasis = np.ones_like(rest)
        for _ in range(25):
            solution = least_squares(columns[k:] * emphasis**0.5, rest * emphasis**0.5)
            emphasis *= abs(solution @ columns[k:] - rest) + 1e-30
            emphasis /= emphasis.max()
        coefficients.append(float(dtype(solution[0])))
        rest = rest - coefficients[-1] * columns[k]
    return coefficients, float(abs(rest).max())


def literals(dtype: Any, values: Iterable[float]) -> str:
    suffix = "f" if dtype is np.float32 else ""
    return "{" + ", ".join(f"{dtype(value)!s}{suffix}" for value in values) + "}"


def of_square(f: Function) -> Function:
    return lambda z: f(mp.sqrt(z))


def ulp(y: Any) -> Any:
    return 2 ** mp.floor(mp.log(y, 2))


def scaled_erfc(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return (x + 3) * mp.exp(x * x) * mp.erfc(x)


def stirling_error(x: Any) -> Any:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def far_erfinv_ratio(t: Any) -> Any:
    """x / sqrt(w), where erfc(x) is exp(-w) / 2 and w is t^-4."""
    return mp.findroot(lambda x: mp.log(2 * mp.erfc(x)) + t**-4, t**-2) * t**2


HALF_LN2 = (-0.3467, 0.3467)
AROUND_ONE = (-0.293, 0.4143)
QUARTER_TURN = (0.0, 0.65)

# Name: what it approximates, terms for float32 and float64, span, function, weight.
FITS: dict[str, tuple[str, int, int, tuple[float, float], Function, Function]] = {
    "kExp": (
        "(exp(x) - 1) / x",
        *(5, 0, HALF_LN2),
        lambda x: mp.expm1(x) / x,
        lambda x: x / ulp(mp.exp(x)),
    ),
    "kExpm1": (
        "(exp(x) - 1 - x) / x^2",
        *(5, 10, HALF_LN2),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
    ),
    "kExp2": (
        "(2^x - 1) / x",
        *(5, 0, (-0.5, 0.5)),
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
    ),
    "kShortExp2": (
        "(2^x - 1) / x, to 34 bits",
        *(0, 7, (-0.5, 0.5)),
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
    ),
    "kLog1p": (
        "(log(1 + x) - x) / x^2",
        *(9, 0, AROUND_ONE),
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
    ),
    "kShortLog2": (
        "log2(1 + x) / x, to 34 bits",
        *(0, 13, AROUND_ONE),
        lambda x: mp.log(1 + x, 2) / x,
        lambda x: x / mp.log(1 + x, 2),
    ),
    "kAtanh": (
        "2 (atanh(x) - x) / x^3, in x^2",
        *(0, 7, (0.0, 0.02945)),
        of_square(lambda x: 2 * (mp.atanh(x) - x) / x**3),
        lambda z: z / 2,
    ),
    "kErf": (
        "-log(erfc(x)) / x - 1",
        *(9, 22, (0.0, 6.0)),
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    ),
    "kNormalTail": (
        "log2(erfc(x / sqrt(2))) / x",
        *(8, 0, (0.0, 7.0)),
        lambda x: mp.log(mp.erfc(x / mp.sqrt(2)), 2) / x,
        lambda x: x * mp.erfc(x / mp.sqrt(2)),
    ),
    "kSin": (
        "(sin(x) - x) / x^3, in x^2",
        *(3, 6, QUARTER_TURN),
        of_square(lambda x: (mp.sin(x) - x) / x**3),
        lambda z: z,
    ),
    "kCos": (
        "(cos(x) - 1) / x^2, in x^2",
        *(4, 7, QUARTER_TURN),
        of_square(lambda x: (mp.cos(x) - 1) / x**2),
        lambda z: z,
    ),
    "kShortAtan": (
        "atan(x) / x, in x^2, to 30 bits",
        *(0, 11, (0.0, 1.0)),
        of_square(lambda x: mp.atan(x) / x),
        lambda z: 1,
    ),
    "kAtan": (
        "(atan(x) - x) / x^3, in x^2",
        *(0, 11, (0.0, 0.1716)),
        of_square(lambda x: (mp.atan(x) - x) / x**3),
        lambda z: z,
    ),
    "kAtanhTail": (
        "2 (atanh(x) - x - x^3 / 3) / x^5, in x^2",
        *(0, 8, (0.0, 0.02945)),
        of_square(lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5),
        lambda z: z * z / 2,
    ),
    "kErfc": (
        "(x + 3) exp(x^2) erfc(x), in (x - 3) / (x + 3)",
        *(11, 24, (-1.0, 0.81)),
        scaled_erfc,
        lambda t: 1 / scaled_erfc(t),
    ),
    "kLgamma": (
        "lgamma(2 + x) / x",
        *(9, 19, (-0.5, 0.5)),
        lambda x: mp.loggamma(2 + x) / x,
        lambda x: x / mp.loggamma(2 + x),
    ),
    "kStirling": (
        "x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), in 1 / x^2, from x = 7.5",
        *(2, 6, (0.0, 0.0178)),
        of_square(lambda r: stirling_error(1 / r) / r),
        lambda z: mp.sqrt(z) / 8,
    ),
}

# For capture/aten/erfinv_coefficients.h. Name: terms for float32 and float64, span, function.
ERFINV_FITS: dict[str, tuple[int, int, tuple[float, float], Function]] = {
    "kCentre": (10, 22, (-2.5, 2.5), lambda t: erfinv_ratio(t + 2.5)),
    "kTail": (9, 23, (-0.77, 1.0), lambda t: erfinv_ratio((t + 3) ** 2)),
    "kFarTail": (7, 20, (-0.153, 0.157), lambda t: far_erfinv_ratio(t + 0.34375)),
}


def erf_piece(index: int) -> list[float]:
    center = mp.mpf(index) / 8
    if index == 0:
        return [0.0, *fit(np.float32, 4, (0, 1 / 16), lambda x: mp.erf(x) / x, lambda x: 1)[0]]
    if index == 31:  # Within one ULP of erf, and exactly 1 for every larger argument.
        return [1.0, 0.0, 0.0, 0.0, 0.0]
    span = (-1 / 16, 1 / 16)
    return fit(
        np.float32, 5, span, lambda x: mp.erf(center + x), lambda x: 1 / ulp(mp.erf(center + x))
    )[0]


def main() -> None:
    print("#pragma once\n\n// Written by tools/scripts/fit_polynomials.py. Lowest power first.\n")
    print('#include "codegen_cpu/prelude/vector.h"\n\nnamespace bz {\n')
    print("template <class T>\nstruct Fit;")
    for name, dtype in (("f32", np.float32), ("f64", np.float64)):
        print(f"\ntemplate <>\nstruct Fit<{name}> {{")
        for array, (meaning, single, double, span, function, weight) in FITS.items():
            if terms := single if name == "f32" else double:
                coefficients, error = fit(dtype, terms, span, function, weight)
                print(f"{name} {array}: 2^{np.log2(error):.1f}", file=sys.stderr)
                print(f"// {meaning}")
                print(f"static constexpr {name} {array}[] = {literals(dtype, coefficients)};")
        print("};")
    for array, (single, double, span, function) in ERFINV_FITS.items():
        for dtype, terms in ((np.float32, single), (np.float64, double)):
            coefficients, error = fit(dtype, terms, span, function, lambda t: 1)
            print(f"erfinv {array}: 2^{np.log2(error):.1f} {coefficients}", file=sys.stderr)
    powers = zip(*map(erf_piece, range(32)), strict=True)
    print("\n// [k][i] is the coefficient of x^k in erf(i / 8 + x), for |x| <= 1 / 16.")
    rows = ", ".join(literals(np.float32, power) for power in powers)
    print(f"alignas(64) constexpr f32 kErfPieces[5][32] = {{{rows}}};\n\n}}  // namespace bz")


if __name__ == "__main__":
    main()
