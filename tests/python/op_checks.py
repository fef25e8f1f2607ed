"""Compares many small programs with eager, in one graph so that the tests stay quick."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from random_programs import HOST_ISAS

NAN = float("nan")
INF = float("inf")
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 7.25, 1e-20, -1e20, 90.0, INF, -INF, NAN]


each_isa = pytest.mark.parametrize(
    "isa", [*(pytest.param(isa, marks=pytest.mark.slow) for isa in HOST_ISAS[:-1]), HOST_ISAS[-1]]
)


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def randint(low, high, *shape, dtype=torch.int64, seed=0):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def compile_natively(fn, dynamic=False):
    torch.compiler.reset()
    options = {"fallback": False}
    return torch.compile(fn, backend="braze", fullgraph=True, dynamic=dynamic, options=options)


def _run(program, cases, args, backward):
    def leaf(x):
        return x.detach().requires_grad_() if x.is_floating_point() else x

    inputs = [[leaf(x) for x in args] for _ in cases] if backward else None
    results = [tree_leaves(r) for r in (program(inputs) if backward else program(args))]
    if backward:
        outputs = [y for result in results for y in result if y.requires_grad]
        torch.autograd.backward(outputs, [randn(*y.shape, dtype=y.dtype, seed=9) for y in outputs])
        for result, leaves in zip(results, inputs, strict=True):
            result += [x.grad for x in leaves if x.grad is not None]
    return results


def check(cases, *args, dynamic=False, backward=False, exact=False, **tolerances):
    """Each case is a function of `args`. With `backward` the gradients are compared too."""

    def program(inputs):
        if backward:
            return [case(*own) for case, own in zip(cases, inputs, strict=True)]
        return [case(*inputs) for case in cases]

    if exact:
        tolerances = {"rtol": 0, "atol": 0}
    expected = _run(program, cases, args, backward)
    actual = _run(compile_natively(program, dynamic), cases, args, backward)
    faults = []
    for case, got, wanted in zip(cases, actual, expected, strict=True):
        try:
            torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)
            for a, b in zip(got, wanted, strict=True):
                assert not exact or torch.equal(a.signbit()[b == 0], b.signbit()[b == 0]), "zeros"
        except AssertionError as error:
            code = getattr(case, "__code__", None)
            faults.append(f"{f'line {code.co_firstlineno}' if code else case}: {error}")
    assert not faults, "\n\n".join(faults)
