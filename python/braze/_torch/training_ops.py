"""braze's own ops, which give a forward and a backward graph the same dropout from a few seeds.

The core lowers them. The bodies here serve `verify` and graphs that run in PyTorch.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# support/dropout.h describes these.
_STEP = 0x9E3779B9
_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
_LOW_BITS = 2**32 - 1


def draw_seeds(like: Tensor, first_in_row: int) -> Tensor:
    """One for each row, which is the axes from `first_in_row` on."""
    shape = (*like.shape[:first_in_row], *[1] * (like.dim() - first_in_row))
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=like.device)


@torch.library.custom_op("braze::dropout_mask", mutates_args=())
def dropout_mask(seeds: Tensor, size: Sequence[int], first_in_row: int, chance: float) -> Tensor:
    row = size[first_in_row:]
    positions = torch.arange(math.prod(row), device=seeds.device).view(tuple(row))
    bits = (seeds + positions * _STEP) & _LOW_BITS
    for shift, factor in _ROUNDS:
        bits = ((bits ^ (bits >> shift)) * factor) & _LOW_BITS
    return (bits >= int(chance * 2**32)).contiguous()


@dropout_mask.register_fake
def _(seeds: Tensor, size: Sequence[int], first_in_row: int, chance: float) -> Tensor:
    return seeds.new_empty(size, dtype=torch.bool)


def _by_position(like: Tensor, length: int, width: int) -> Tensor:
    """An empty [batch, heads, length, width] tensor whose heads are joined in memory."""
    return like.new_empty(like.shape[0], length, like.shape[1], width).transpose(1, 2)


def _per_query_head(x: Tensor, query: Tensor) -> Tensor:
    return x.float().repeat_interleave(query.shape[1] // x.shape[1], 1)


def _scale(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[3]) if scale is None else scale


def _scores(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    scores = query.float() @ _per_query_head(key, query).mT * _scale(query, scale)
    if causal:
        mask = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        return scores
    return scores + (torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask)


def _kept(scores: Tensor, seeds: Tensor | None, chance: float) -> Tensor | float:
    return 1.0 if seeds is None else dropout_mask(seeds, scores.shape, 3, chance) / (1 - chance)


@torch.library.custom_op("braze::attention", mutates_args=())
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seeds: Tensor | None,
    chance: float,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """Also returns the statistics that graph/ir/graph.h describes."""
    scores = _scores(query, key, mask, causal, scale)
    peak = scores.amax(3, keepdim=True)
    shift = peak.masked_fill(peak == -math.inf, 0)
    weights = (scores - shift).exp()
    total = weights.sum(3, keepdim=True)
    normalizer = 1 / total.masked_fill(total == 0, 1)
    mixed = (weights * normalizer * _kept(scores, seeds, chance)) @ _per_query_head(value, query)
    statistics = torch.cat((shift, normalizer), 3).contiguous()
    return _by_position(query, *mixed.shape[2:]).copy_(mixed), statistics


@attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_settings: Any) -> tuple[Tensor, Tensor]:
    statistics = query.new_empty((*query.shape[:3], 2), dtype=torch.float32)
    return _by_position(query, query.shape[2], value.shape[3]), statistics


@torch.library.custom_op("braze::attention_backward", mutates_args=())
def attention_backward(
    gradient: Tensor,
    result: Tensor,
    statistics: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seeds: Tensor | None,
    chance: float,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    def laid_out(full: Tensor, x: Tensor) -> Tensor:
        return _by_position(x, *x.shape[2:]).copy_(full.unflatten(1, (x.shape[1], -1)).sum(2))

    gradient = gradient.float()
    scores = _scores(query, key, mask, causal, scale)
    weights = (scores - statistics[..., :1]).clamp(max=0).exp() * statistics[..., 1:]
    kept = _kept(scores, seeds, chance)
    of_weights = gradient @ _per_query_head(value, query).mT * kept
    of_scores = weights * (of_weights - (gradient * result).sum(3, True)) * _scale(query, scale)
    return (
        laid_out(of_scores @ _per_query_head(key, query), query),
        laid_out(of_scores.mT @ query.float(), key),
        laid_out((weights * kept).mT @ gradient, value),
    )


@attention_backward.register_fake
def _(gradient: Tensor, result: Tensor, statistics: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(_by_position(x, *x.shape[2:]) for x in inputs[:3])


def _save_attention(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.settings = inputs[5:]


def _attention_gradients(ctx: Any, gradient: Tensor, _unused: Tensor) -> tuple[Any, ...]:
    return *attention_backward(gradient, *ctx.saved_tensors, *ctx.settings), *[None] * 5


attention.register_autograd(_attention_gradients, setup_context=_save_attention)
