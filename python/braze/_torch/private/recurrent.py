"""Has recurrent layers traced as loops, whose length may be dynamic."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from braze._torch import private
from braze._torch.private import overrides

_KEY = torch._C.DispatchKey
_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def as_loops() -> contextlib.AbstractContextManager[None]:
    return overrides.in_dispatcher(
        {
            (getattr(torch.ops.aten, kind).input, key): functools.partial(_layers, kind)
            for kind in _KINDS
            for key in (_KEY.Autograd, _KEY.CompositeImplicitAutograd)
        }
    )


@contextlib.contextmanager
def allowed_in_dynamo() -> Iterator[None]:
    with torch._dynamo.config.patch(allow_rnn=True), as_loops():
        yield


def _layers(
    kind: str, usual: Any, x: torch.Tensor, states: Any, weights: Any, *settings: Any
) -> Any:
    from braze._torch import recurrent_ops

    tensors = [x, *(states if kind == "lstm" else [states]), *weights]
    has_projection = kind == "lstm" and not private.is_sure(
        states[0].shape[2] == states[1].shape[2]
    )
    if (
        has_projection
        or not x.is_cpu  # The vendors' libraries have kernels for whole layers.
        or not all(private.is_plain(each) and each.dtype == x.dtype for each in tensors)
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
    ):
        output, *finals = usual(x, states, weights, *settings)
        # PyTorch 2.11's decomposition leaves an LSTM's states with another axis.
        return output, *map(torch.Tensor.view_as, finals, tensors[1:])
    return recurrent_ops.layers(kind, x, states, weights, *settings)
