"""FlexAttention, written out. The core finds the attention again, as it does in a user's code."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from braze._torch import private


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: object,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each row's log-sum-exp and largest score in base 2.

    As in eager, the block mask's function decides what is hidden, and its lists are not read.
    """
    dtype = torch.promote_types(query.dtype, torch.float32)
    batch, heads = query.shape[:2]

    def for_each_query_head(x: Tensor) -> Tensor:
        return x.to(dtype)[:, :, None].expand(batch, -1, heads // x.shape[1], -1, -1).flatten(1, 2)

    scores = query.to(dtype) @ for_each_query_head(key).mT * scale
    positions = [torch.arange(size, device=query.device) for size in scores.shape]
    visible = _for_each_score(lambda *at: block_mask[-1](*at, *mask_buffers), ())(*positions)
    modified = _for_each_score(lambda *at: score_mod(*at, *score_buffers), (0,))(scores, *positions)
    logits = torch.where(visible, modified.to(dtype), -math.inf)
    result = private.SAFE_SOFTMAX(logits, -1) @ for_each_query_head(value)
    total, peak = ((x / math.log(2)).float() for x in (logits.logsumexp(-1), logits.amax(-1)))
    return result.to(query.dtype), total, peak


def _for_each_score(
    function: Callable[..., Tensor], lead: tuple[int, ...]
) -> Callable[..., Tensor]:
    """`function` takes the arguments of `lead`, then a batch entry, a head, a query and a key."""
    for axis in reversed(range(4)):
        function = torch.vmap(function, (*lead, *(0 if k == axis else None for k in range(4))))
    return function
