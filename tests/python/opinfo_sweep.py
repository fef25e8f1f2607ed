"""Runs the entries of PyTorch's OpInfo database through braze and compares them with eager.

As a script: opinfo_sweep.py DTYPE [PATTERN], which prints one line for each entry. The DTYPE
`gradients` stands for float32 with gradients.
"""

import random
import re
import sys
import warnings
from dataclasses import dataclass

import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils._pytree import tree_leaves, tree_map_only

import braze

SAMPLES_PER_ENTRY = 6
# Their values are uninitialised, or come from braze's own random streams.
UNSPECIFIED_VALUES = re.compile(
    r"empty|^rand|^normal|^uniform|^bernoulli|^exponential|^cauchy|^geometric|^log_normal"
    r"|^multinomial|dropout|rrelu|^resize|_lowrank|fractional_max_pool"
)
# Which of several equal elements these point to is unspecified.
UNSPECIFIED_TIES = {"topk", "kthvalue", "median", "nanmedian"}


@dataclass
class Outcome:
    name: str
    status: str  # native, fallback, uncaptured or wrong
    detail: str = ""


def entries(dtype, device="cpu"):
    from torch.testing._internal import common_methods_invocations as database

    # Dynamo cannot trace the wrapper that seeds the random ops.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return [entry for entry in database.op_db if entry.supports_dtype(dtype, device)]


def differentiable_entries():
    return [
        entry
        for entry in entries(torch.float32)
        if torch.float32 in entry.supported_backward_dtypes("cpu")
        and not UNSPECIFIED_VALUES.search(entry.name)
    ]


def _calls(entry, dtype, gradients, device):
    """A seeded choice of the samples that eager accepts, every other one not contiguous."""
    torch.manual_seed(0)
    random_state = (torch if device == "cpu" else torch.cuda).get_rng_state
    samples = list(entry.sample_inputs(device, dtype, requires_grad=gradients))
    random.Random(0).shuffle(samples)
    calls = []
    for i, sample in enumerate((samples * 2)[:SAMPLES_PER_ENTRY]):
        try:
            if i % 2 and "as_strided" not in entry.name:
                sample = sample.noncontiguous()
            call = ((sample.input, *sample.args), sample.kwargs)
            state = random_state()
            _results(lambda calls: [entry.op(*calls[0][0], **calls[0][1])], _copied([call]))
        except Exception:
            continue
        if UNSPECIFIED_VALUES.search(entry.name) or torch.equal(state, random_state()):
            calls.append(call)
    return calls


def _copied(tree):
    def copy(x):
        if x.layout != torch.strided or x.is_complex():
            return x.clone()
        return x.new_empty(0).set_(
            x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
        )

    return _leaves_like(tree, copy)


def _leaves_like(tree, convert):
    return tree_map_only(
        torch.Tensor, lambda x: convert(x.detach()).requires_grad_(x.requires_grad), tree
    )


def _results(program, calls):
    """For each call its results, then the gradients of the inputs that require one."""

    def differentiable(tree):
        return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]

    def seed(y):
        noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
        return noise.to(y)

    results = program(calls)
    if outputs := differentiable(results):
        torch.autograd.backward(outputs, [seed(y) for y in outputs])
    return [
        tree_leaves(result)
        + [torch.zeros_like(x) if x.grad is None else x.grad for x in differentiable(call)]
        for call, result in zip(calls, results, strict=True)
    ]


def _widened(tree):
    return _leaves_like(tree, lambda x: x.double() if x.is_floating_point() else x)


def _compare(entry, got, wanted, precise):
    if not isinstance(wanted, torch.Tensor):
        torch.testing.assert_close(got, wanted, equal_nan=True)
        return
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), "the shape or dtype differs"
    if UNSPECIFIED_VALUES.search(entry.name):
        return
    try:
        torch.testing.assert_close(got, wanted, equal_nan=True)
    except AssertionError:
        # Where rounding errors add up, braze's may not exceed eager's own by much.
        if not wanted.is_floating_point() or (truth := precise()) is None:
            raise
        own = (wanted - truth).nan_to_num(0, 0, 0).abs().max()
        step = torch.finfo(wanted.dtype).eps * truth.nan_to_num(0, 0, 0).abs().max()
        if not torch.isclose(got.double(), truth, 0, float(4 * own + 2 * step), True).all():
            raise


def _check(entry, calls, **settings):
    op = entry.op

    # No loop, because a graph break in one makes Dynamo give up on the whole function.
    def program(calls):
        (args, kwargs), *rest = calls
        return [op(*args, **kwargs), *(program(rest) if rest else [])]

    def precise(call, i):
        try:
            return _results(program, [_widened(_copied(call))])[0][i].double()
        except Exception:
            return None

    torch.compiler.reset()
    actual = _results(torch.compile(program, dynamic=False, **settings), _copied(calls))
    for call, got, wanted in zip(calls, actual, _results(program, _copied(calls)), strict=True):
        for i, (a, b) in enumerate(zip(got, wanted, strict=True)):
            if i != 1 or entry.name not in UNSPECIFIED_TIES or b.dtype != torch.int64:
                _compare(entry, a, b, lambda call=call, i=i: precise(call, i))


def _check_braze(entry, calls, options):
    """Why the entry needs a fallback, if it does."""
    try:
        _check(entry, calls, backend="braze", options=options | {"fallback": False})
    except (BackendCompilerFailed, braze.UnsupportedError) as error:
        cause = getattr(error, "inner_exception", error)
        if not isinstance(cause, braze.UnsupportedError):
            raise
        _check(entry, calls, backend="braze", options=options | {"fallback": True})
        return _one_line(cause)
    return None


def _one_line(error):
    return " ".join(str(error).split())[:300]


def run(entry, dtype, gradients=False, device="cpu", **options):
    """The samples are made on `device`, and eager runs there too."""
    name = entry.full_name
    graphs = braze.stats()["graphs_compiled"]
    with warnings.catch_warnings(action="ignore"):
        if not (calls := _calls(entry, dtype, gradients, device)):
            return Outcome(name, "uncaptured", "eager accepts no sample")
        try:
            if reason := _check_braze(entry, calls, options):
                return Outcome(name, "fallback", reason)
        except Exception as error:
            return Outcome(name, "wrong", _one_line(error))
    return Outcome(name, "native" if braze.stats()["graphs_compiled"] > graphs else "uncaptured")


if __name__ == "__main__":
    with_gradients = sys.argv[1] == "gradients"
    chosen = torch.float32 if with_gradients else getattr(torch, sys.argv[1])
    for each in differentiable_entries() if with_gradients else entries(chosen):
        if re.search(sys.argv[2] if len(sys.argv) > 2 else "", each.full_name):
            outcome = run(each, chosen, with_gradients)
            print(outcome.status, outcome.name, outcome.detail, flush=True)
