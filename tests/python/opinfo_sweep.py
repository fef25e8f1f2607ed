"""Runs the entries of PyTorch's OpInfo database through braze and compares them with eager.

As a script: opinfo_sweep.py DTYPE [PATTERN], which prints one line for each entry.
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


def entries(dtype):
    from torch.testing._internal import common_methods_invocations as database

    # Dynamo cannot trace the wrapper that seeds the random ops.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return [entry for entry in database.op_db if entry.supports_dtype(dtype, "cpu")]


def _calls(entry, dtype):
    """A seeded choice of the samples that eager accepts, every other one not contiguous."""
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", dtype))
    random.Random(0).shuffle(samples)
    calls = []
    for i, sample in enumerate((samples * 2)[:SAMPLES_PER_ENTRY]):
        try:
            if i % 2 and "as_strided" not in entry.name:
                sample = sample.noncontiguous()
            call = ((sample.input, *sample.args), sample.kwargs)
            state = torch.get_rng_state()
            entry.op(*_copied(call[0]), **_copied(call[1]))
        except Exception:
            continue
        if UNSPECIFIED_VALUES.search(entry.name) or torch.equal(state, torch.get_rng_state()):
            calls.append(call)
    return calls


def _copied(tree):
    def copy(x):
        if x.layout != torch.strided or x.is_complex():
            return x.clone()
        return x.new_empty(0).set_(
            x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
        )

    return tree_map_only(torch.Tensor, copy, tree)


def _widened(tree):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, tree)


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
            return tree_leaves(program([_widened(_copied(call))]))[i].double()
        except Exception:
            return None

    torch.compiler.reset()
    actual = torch.compile(program, dynamic=False, **settings)(_copied(calls))
    for call, got, wanted in zip(calls, actual, program(_copied(calls)), strict=True):
        pairs = list(zip(tree_leaves(got), tree_leaves(wanted), strict=True))
        for i, (a, b) in enumerate(pairs[:1] if entry.name in UNSPECIFIED_TIES else pairs):
            _compare(entry, a, b, lambda call=call, i=i: precise(call, i))


def _check_braze(entry, calls):
    """Why the entry needs a fallback, if it does."""
    try:
        _check(entry, calls, backend="braze", options={"fallback": False})
    except BackendCompilerFailed as error:
        if not isinstance(error.inner_exception, braze.UnsupportedError):
            raise
        _check(entry, calls, backend="braze")
        return _one_line(error.inner_exception)
    return None


def _one_line(error):
    return " ".join(str(error).split())[:300]


def run(entry, dtype):
    name = entry.full_name
    graphs = braze.stats()["graphs_compiled"]
    with warnings.catch_warnings(action="ignore"):
        if not (calls := _calls(entry, dtype)):
            return Outcome(name, "uncaptured", "eager accepts no sample")
        try:
            if reason := _check_braze(entry, calls):
                return Outcome(name, "fallback", reason)
        except Exception as error:
            try:
                _check(entry, calls, backend="aot_eager")
            except Exception:
                return Outcome(name, "uncaptured", f"aot_eager fails too: {_one_line(error)}")
            return Outcome(name, "wrong", _one_line(error))
    return Outcome(name, "native" if braze.stats()["graphs_compiled"] > graphs else "uncaptured")


if __name__ == "__main__":
    chosen = getattr(torch, sys.argv[1])
    for each in entries(chosen):
        if re.search(sys.argv[2] if len(sys.argv) > 2 else "", each.full_name):
            outcome = run(each, chosen)
            print(outcome.status, outcome.name, outcome.detail, flush=True)
