import pytest
import torch
import torch.nn.functional as F

import braze
from op_checks import NAN, SPECIAL, check, randint, randn
from random_programs import HOST_ISAS


def special_pairs(dtype=torch.float32):
    values = torch.tensor(SPECIAL).to(dtype)
    return values.repeat_interleave(len(values)), values.repeat(len(values))


def test_exact_ops_keep_nan_infinity_and_signed_zero():
    cases = [
        lambda x, y: (x + y, x - y, x * y, x / y, -x, x.abs(), x * 0, x + 0, 0 - x),
        lambda x, y: (x.floor(), x.ceil(), x.trunc(), x.round(), x.sign(), x.copysign(y)),
        lambda x, y: (x == y, x != y, x < y, x <= y, x > 1, x >= 1),
        lambda x, y: (x.isnan(), x.isinf(), x.isposinf(), x.isneginf(), x.signbit(), x.isfinite()),
        lambda x, y: (x.logical_not(), x.logical_and(y), x.logical_or(y), x.logical_xor(y)),
        lambda x, y: (x.relu(), x.clamp(-1, 2), x.clamp(2, -1), x.clamp(min=NAN), F.hardtanh(x)),
        lambda x, y: (x.nan_to_num(), x.nan_to_num(1, 2, 3), x.heaviside(y)),
        lambda x, y: (torch.where(x > y, x, 2.0), x.masked_fill(y > 0, -1), x.nextafter(y)),
        lambda x, y: (x**0, x**1, x**2, x**3, x**-1, x**-2),
    ]
    check(cases, *special_pairs(), exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_at_special_values(dtype):
    cases = [
        lambda x, y: (x.exp(), x.exp2(), x.expm1(), x.log(), x.log2(), x.log10(), x.log1p()),
        lambda x, y: (x.sqrt(), x.rsqrt(), x.sigmoid(), x.erf(), x.erfc(), x.tanh(), x.frac()),
        lambda x, y: (x.sin(), x.cos(), x.asin(), x.acos(), x.atan(), x.atan2(y), x.hypot(y)),
        lambda x, y: (x.asinh(), x.acosh(), x.atanh(), x.logit(), x.logit(0.1), x.angle()),
        lambda x, y: (x**y, x**0.5, x**-0.5, x**1.7, 2**x, x.xlogy(y), x.deg2rad()),
        lambda x, y: (x.logaddexp(y), x.logaddexp2(y), x.round(decimals=1), x.round(decimals=-1)),
        lambda x, y: (x.maximum(y), x.minimum(y), x.fmax(y), x.fmin(y), x.clamp(y, y + 1)),
        lambda x, y: (x // y, x.div(y, rounding_mode="trunc"), x.clamp(-99, 99) % y),
    ]
    check(cases, *special_pairs(dtype))


def test_special_functions():
    special = torch.special
    cases = [
        lambda x: (x.erfinv(), x.tanh().erfinv(), special.ndtri(x), special.ndtri(x.sigmoid())),
        lambda x: (special.erfcx(x), special.log_ndtr(x), special.entr(x), x.digamma()),
        lambda x: (x.i0(), special.i1(x), special.i0e(x), special.i1e(x)),
    ]
    x = torch.cat((torch.tensor(SPECIAL), randn(99) * 9)).double()
    check(cases, x, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integers_wrap_and_divide(dtype):
    x, y = randint(-128, 128, 67, dtype=dtype), randint(-9, 9, 67, dtype=dtype, seed=1) | 1
    cases = [
        lambda x, y: (x + y, x.sub(y, alpha=3), x * x * x * x * x, -x, x.abs(), x.sign(), 3 - x),
        lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y, 100 % y),
        lambda x, y: (x & y, x | 5, x ^ y, ~x, x << 3, x >> (y & 3), x**2, x**5, x ** (y & 3)),
        lambda x, y: (x < 300, x == -1, x > 2.5, x.floor(), x.clamp(1, 9), x.relu(), x * 0.5),
    ]
    check(cases, x, y, exact=True)


def test_promotion_goes_by_category():
    cases = [
        lambda b, u, h, d, i: (b + b, b * b, b + 1, b + 1.5, b & True, ~b, b > b.flip(0)),
        lambda b, u, h, d, i: (u + i, u < i, u + d, u < d, u + u.char(), u < u.char()),
        lambda b, u, h, d, i: (h + d, h * d, d * h, h == d, h + h.bfloat16(), h < u, d + i),
        lambda b, u, h, d, i: (torch.where(b, u, h), torch.cat((b, u, h)), u.maximum(d)),
    ]
    small = randint(0, 256, 37, dtype=torch.uint8)
    scalars = torch.tensor(0.1, dtype=torch.float64), torch.tensor(300)
    check(cases, randn(37) > 0, small, randn(37).half(), *scalars, exact=True)


def test_a_python_float_has_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        check([lambda x: x > 2**24 + 0.5], torch.tensor([2**24, 2**24 + 1]))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_where_eager_rounds(dtype):
    k = 1.2345678
    cases = [
        lambda x, y: (x + k, k - x, x * k, x / k, x % k, x // k, x**3, x**-2, x > k),
        lambda x, y: ((x * y + x) * y - x / y, torch.where(x > 0, x, -1e9)),
        lambda x, y: (F.leaky_relu(x, k), x.addcmul(x, y, value=k), x.cumsum(0)),
        lambda x, y: x.div(y, rounding_mode="trunc"),
    ]
    check(cases, randn(128, dtype=dtype) * 3, randn(128, dtype=dtype, seed=1), exact=True)


def test_activations_and_their_gradients():
    cases = [
        lambda x, w: (F.relu(x), F.relu6(x), F.leaky_relu(x, 0.2), F.threshold(x, 0.3, -2)),
        lambda x, w: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x)),
        lambda x, w: (F.elu(x, 0.7), F.selu(x), F.celu(x, 1.5), F.softplus(x, 2, 3)),
        lambda x, w: (F.hardsigmoid(x), F.hardswish(x), F.hardshrink(x), F.softshrink(x)),
        lambda x, w: (F.logsigmoid(x), x.sigmoid(), x.tanh(), F.glu(x), F.prelu(x, w)),
        lambda x, w: (x.softmax(0), x.softmax(-1), x.log_softmax(1), x[0, 0].softmax(0)),
        lambda x, w: (x.lerp(w, 0.3), x.lerp(w, w), x.addcdiv(x, w + 9), x.add(w, alpha=0.3)),
    ]
    check(cases, randn(5, 18) * 3, randn(18, seed=1), backward=True, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("isa", HOST_ISAS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_long_loops_give_the_bits_of_short_ones(isa, dtype):
    """A long loop does several vectors at once."""

    def fn(op, x, mask):
        return op(x).masked_fill(mask, 2) * 3, x.amax(1), (x > 0).any(1)

    x = (torch.randn(300, 123) * 40).to(dtype)
    x[0, :6] = torch.tensor([torch.inf, -torch.inf, -0.0, 1e30, -95, 88.5])
    x[1, 40] = torch.nan
    mask = torch.rand(x.shape) < 0.1
    for op in (torch.exp, torch.log, torch.sin, torch.tanh, torch.nn.functional.gelu):
        torch.compiler.reset()
        compiled = braze.compile(fn, isa=isa, fallback=False, dynamic=False)
        for long, short in zip(compiled(op, x, mask), compiled(op, x[:9], mask[:9]), strict=True):
            torch.testing.assert_close(long[:9], short, rtol=0, atol=0, equal_nan=True)
