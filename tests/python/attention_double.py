"""CPU kernels for the ops that attention becomes on a GPU, with the layouts of the real ones."""

import contextlib
import functools
import itertools

import pytest
import torch
from torch.utils._pytree import tree_map_only

from braze._torch import private
from braze._tracing import training

FAMILIES = ("flash", "efficient", "cudnn")

_garbage = itertools.count()


def forward_op(family):
    return getattr(torch.ops.aten, f"_scaled_dot_product_{family}_attention").default


def backward_op(family):
    return getattr(torch.ops.aten, f"_scaled_dot_product_{family}_attention_backward").default


def _named(op, args, kwargs):
    parameters = private.parameters(op)
    return dict(parameters) | dict(zip(dict(parameters), args, strict=False)) | kwargs


def _blank_results(op, args, kwargs):
    results = op(*tree_map_only(torch.Tensor, lambda x: x.to("meta"), args), **kwargs)
    return tree_map_only(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), results)


def _weights(given, seed):
    """Before dropout, and the factors of dropout."""
    query, key = given["query"], given["key"]
    scale = given["scale"] or query.shape[-1] ** -0.5
    scores = query @ key.mT * scale
    if given.get("attn_bias") is not None:
        scores = scores + given["attn_bias"]
    if given["is_causal"]:
        scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1).bool(), -torch.inf)
    chance = given["dropout_p"]
    drawn = torch.rand(scores.shape, generator=torch.Generator().manual_seed(seed))
    return scores.softmax(-1), (drawn >= chance) / (1 - chance), scale


def _forward(op, *args, **kwargs):
    given, results = _named(op, args, kwargs), _blank_results(op, args, kwargs)
    seed = int(torch.randint(2**31, ())) if given["dropout_p"] else next(_garbage)
    weights, kept, _ = _weights(given, seed)
    results[0].copy_(weights * kept @ given["value"])
    # Real seeds may be on another device than was traced. Another shape is as unreadable.
    at = 2 if len(results) == 4 else 6
    return *results[:at], *torch.full((2, 3), seed), *results[at + 2 :]


def _backward(op, *args, **kwargs):
    given, results = _named(op, args, kwargs), _blank_results(op, args, kwargs)
    seed = int(given["philox_seed"][0])
    weights, kept, scale = _weights(given, seed)
    gradient = args[0]
    of_weights = gradient @ given["value"].mT * kept
    of_scores = weights * (of_weights - (gradient * given["out"]).sum(-1, True)) * scale
    results[0].copy_(of_scores @ given["key"])
    results[1].copy_(of_scores.mT @ given["query"])
    results[2].copy_((weights * kept).mT @ gradient)
    return results


def attend(family, query, key, value, mask=None, chance=0.0, causal=False, scale=None, **_):
    """What scaled_dot_product_attention does once it has chosen that family."""
    if mask is not None:
        mask = mask.expand(*query.shape[:3], key.shape[2])
    between = () if family == "flash" else (mask, True)
    return forward_op(family)(query, key, value, *between, chance, causal, scale=scale)[0]


@contextlib.contextmanager
def chosen(family):
    """While braze traces, scaled_dot_product_attention becomes this family's op."""
    original = training.attention

    def attention(_usual, *args, **kwargs):
        return original(functools.partial(attend, family), *args, **kwargs)

    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        pytest.MonkeyPatch.context() as patch,
    ):
        for op, kernel in ((forward_op(family), _forward), (backward_op(family), _backward)):
            library.impl(op, functools.partial(kernel, op), "CPU")
        patch.setattr(training, "attention", attention)
        yield
