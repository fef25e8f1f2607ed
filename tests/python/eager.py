"""Compares a compiled function with eager in everything that a caller can see."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import braze


def copy_arguments(args, device=None):
    """Copies with the same strides, offsets and sharing of storage, on `device` if it is given."""
    storages, copies = {}, {}

    def copy(tensor):
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            return tensor
        if id(tensor) not in copies:
            source = tensor.untyped_storage()
            if source._cdata not in storages:
                storage = torch.UntypedStorage(source.nbytes(), device=device or source.device)
                storages[source._cdata] = storage.copy_(source)
            storage = storages[source._cdata]
            layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
            fresh = torch.empty(0, dtype=tensor.dtype, device=storage.device).set_(storage, *layout)
            copies[id(tensor)] = fresh.requires_grad_(tensor.requires_grad)
        return copies[id(tensor)]

    return tree_map_only(torch.Tensor, copy, args)


def on_device(compiled, device):
    """A function of CPU tensors, which passes copies on `device` and brings back any changes."""

    def call(*args):
        moved = copy_arguments(args, device)
        try:
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, compiled(*moved))
        finally:
            for own, copy in zip(tree_leaves(args), tree_leaves(moved), strict=True):
                if isinstance(own, torch.Tensor):
                    own.untyped_storage().copy_(copy.untyped_storage())

    return compiled if device == "cpu" else call


def layouts_of(values):
    """Each tensor's strides that matter, its offset, and the first that shares its storage."""
    tensors = [v for v in values if isinstance(v, torch.Tensor) and v.layout == torch.strided]
    tensors = [t for t in tensors if t.numel()]
    storages = [t.untyped_storage().data_ptr() for t in tensors]
    return [
        {
            "strides": [s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1],
            "offset": t.storage_offset(),
            "shares with": storages.index(storage),
        }
        for t, storage in zip(tensors, storages, strict=True)
    ]


def assert_same(compiled, fn, *args, layouts=True, **tolerances):
    """Calls both on copies of `args`, and returns the compiled function's result."""
    ours, theirs = copy_arguments(args), copy_arguments(args)
    result, expected = compiled(*ours), fn(*theirs)
    actual_values, expected_values = tree_leaves((ours, result)), tree_leaves((theirs, expected))
    for actual, wanted in zip(actual_values, expected_values, strict=True):
        if isinstance(wanted, torch.Tensor | float):
            torch.testing.assert_close(actual, wanted, equal_nan=True, **tolerances)
        else:
            assert actual == wanted
    if layouts:
        assert layouts_of(actual_values) == layouts_of(expected_values)
    return result


def check(
    fn, *args, dynamic=False, fullgraph=True, options=None, layouts=True, device="cpu", **tolerances
):
    """Asserts that braze compiles `fn` with no fallback, and that it does what eager does.

    `tolerances` are rtol and atol. Returns the compiled function, for assert_same on other inputs.
    """
    options = {"fallback": False} | (options or {})
    compiled = on_device(braze.compile(fn, dynamic=dynamic, fullgraph=fullgraph, **options), device)
    graphs = braze.stats()["graphs_compiled"]
    assert_same(compiled, fn, *args, layouts=layouts and device == "cpu", **tolerances)
    assert braze.stats()["graphs_compiled"] > graphs, "nothing was compiled"
    return compiled


def assert_close_at_scale(actual, expected, tolerance):
    """Errors are judged against the largest magnitude in each result."""
    pairs = list(zip(tree_leaves(actual), tree_leaves(expected), strict=True))
    assert pairs
    for got, wanted in pairs:
        allowed = tolerance * float(wanted.detach().abs().max())
        torch.testing.assert_close(got, wanted, rtol=0, atol=allowed)


def check_raises(fn, *args, dynamic=False, options=None, device="cpu"):
    """Asserts that the compiled `fn` raises, when run, the type of exception that eager does."""
    with pytest.raises(Exception) as expected:
        fn(*copy_arguments(args))
    options = {"fallback": False} | (options or {})
    compiled = on_device(braze.compile(fn, dynamic=dynamic, fullgraph=True, **options), device)
    with pytest.raises(expected.type) as raised:
        compiled(*copy_arguments(args))
    assert not isinstance(raised.value, torch._dynamo.exc.TorchDynamoException)
    return compiled


def seeds(quick, in_all):
    marks = [[] if seed < quick else [pytest.mark.slow] for seed in range(in_all)]
    return [pytest.param(seed, marks=marks[seed]) for seed in range(in_all)]
