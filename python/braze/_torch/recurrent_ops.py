"""braze's own op for one direction of a recurrent layer, which the core compiles to a loop.

PyTorch would trace every time step. The bodies here serve `verify` and graphs that run in PyTorch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# For each kind, how many times its width a step saves for the gradient.
_SAVED = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 5, "lstm": 6}


def _step(kind: str, inputs: Tensor, gates: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    """The next states, and what is saved."""
    if kind == "lstm":
        into, forget, candidate, out = (inputs + gates).chunk(4, 1)
        active = into.sigmoid(), forget.sigmoid(), candidate.tanh(), out.sigmoid()
        cell = active[1] * states[1] + active[0] * active[2]
        return torch.stack((active[3] * cell.tanh(), cell)), torch.cat(
            (states[1], cell, *active), 1
        )
    if kind == "gru":
        reset, update, _ = (inputs + gates).sigmoid().chunk(3, 1)
        recalled = gates.chunk(3, 1)[2]
        candidate = (inputs.chunk(3, 1)[2] + reset * recalled).tanh()
        hidden = candidate + update * (states[0] - candidate)
        return hidden[None], torch.cat((reset, update, candidate, states[0], recalled), 1)
    hidden = (inputs + gates).tanh() if kind == "rnn_tanh" else (inputs + gates).relu()
    return hidden[None], hidden


def _step_backward(
    kind: str, of_states: Tensor, saved: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the previous states and of the gates from the inputs."""
    of_hidden = of_states[0]
    if kind == "lstm":
        previous, cell, into, forget, candidate, out = saved.chunk(6, 1)
        of_cell = of_states[1] + of_hidden * out * (1 - cell.tanh() ** 2)
        of_gates = torch.cat(
            (
                of_cell * candidate * into * (1 - into),
                of_cell * previous * forget * (1 - forget),
                of_cell * into * (1 - candidate**2),
                of_hidden * cell.tanh() * out * (1 - out),
            ),
            1,
        )
        return torch.stack((of_gates @ weight, of_cell * forget)), of_gates
    if kind == "gru":
        reset, update, candidate, previous, recalled = saved.chunk(5, 1)
        of_candidate = of_hidden * (1 - update) * (1 - candidate**2)
        of_reset = of_candidate * recalled * reset * (1 - reset)
        of_update = of_hidden * (previous - candidate) * update * (1 - update)
        of_gates = torch.cat((of_reset, of_update, of_candidate), 1)
        return (_of_hidden_gates(kind, of_gates, saved) @ weight + of_hidden * update)[
            None
        ], of_gates
    of_gates = (
        of_hidden * (1 - saved**2) if kind == "rnn_tanh" else of_hidden.masked_fill(saved <= 0, 0)
    )
    return (of_gates @ weight)[None], of_gates


def _of_hidden_gates(kind: str, of_gates: Tensor, saved: Tensor) -> Tensor:
    if kind != "gru":
        return of_gates
    of_reset, of_update, of_candidate = of_gates.chunk(3, -1)
    return torch.cat((of_reset, of_update, of_candidate * saved.chunk(5, -1)[0]), -1)


def _empty_results(
    kind: str, from_inputs: Tensor, states: Tensor, saves: bool
) -> tuple[Tensor, Tensor, Tensor]:
    length, (_, batch, width) = from_inputs.shape[0], states.shape
    saved = states.new_empty(length, batch, _SAVED[kind] * width if saves else 0)
    return states.new_empty(states.shape), states.new_empty(length, batch, width), saved


@torch.library.custom_op("braze::recur", mutates_args=())
def recur(
    kind: str,
    from_inputs: Tensor,
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    reverse: bool,
    saves: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The last states, each step's hidden state, and if it `saves`, what the gradient needs.

    `from_inputs` is [length, batch, gates]. `states` stacks the hidden state and an LSTM's cell.
    """
    last, outputs, saved = _empty_results(kind, from_inputs, states, saves)
    for time in range(len(from_inputs))[:: -1 if reverse else 1]:
        gates = torch.nn.functional.linear(states[0], weight, bias)
        states, kept = _step(kind, from_inputs[time], gates, states)
        outputs[time], saved[time] = states[0], kept[:, : saved.shape[2]]
    return last.copy_(states), outputs, saved


@recur.register_fake
def _(kind: str, from_inputs: Tensor, states: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return _empty_results(kind, from_inputs, states, others[-1])


@torch.library.custom_op("braze::recur_backward", mutates_args=())
def recur_backward(
    kind: str, of_states: Tensor, of_outputs: Tensor, saved: Tensor, weight: Tensor, reverse: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of the first states and of `from_inputs`."""
    of_gates = saved.new_empty(*saved.shape[:2], weight.shape[0])
    of_states = of_states.clone(memory_format=torch.contiguous_format)
    for time in range(len(saved))[:: 1 if reverse else -1]:
        of_states[0] += of_outputs[time]
        of_states, of_gates[time] = _step_backward(kind, of_states, saved[time], weight)
    return of_states, of_gates


@recur_backward.register_fake
def _(
    _kind: str,
    of_states: Tensor,
    _of_outputs: Tensor,
    saved: Tensor,
    weight: Tensor,
    _reverse: bool,
) -> tuple[Tensor, Tensor]:
    return of_states.new_empty(of_states.shape), saved.new_empty(*saved.shape[:2], weight.shape[0])


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.kind, _, states, weight, bias, ctx.reverse, _ = inputs
    ctx.has_bias = bias is not None
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(states, weight, *output[1:])


def _gradients(ctx: Any, of_last: Tensor, of_outputs: Tensor, _unused: Tensor) -> tuple[Any, ...]:
    states, weight, outputs, saved = ctx.saved_tensors
    of_states, of_gates = recur_backward(ctx.kind, of_last, of_outputs, saved, weight, ctx.reverse)
    of_hidden = _of_hidden_gates(ctx.kind, of_gates, saved).flatten(0, 1)
    previous = (
        torch.cat((outputs, states[:1]))[1:]
        if ctx.reverse
        else torch.cat((states[:1], outputs))[:-1]
    )
    of_bias = of_hidden.sum(0) if ctx.has_bias else None
    return None, of_gates, of_states, of_hidden.mT @ previous.flatten(0, 1), of_bias, None, None


recur.register_autograd(_gradients, setup_context=_save)


def layers(
    kind: str,
    x: Tensor,
    first_states: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    trains: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> Any:
    """Stands for aten.lstm, aten.gru and their like."""
    states = torch.stack(first_states if kind == "lstm" else [first_states], 1)
    directions, each = 1 + is_bidirectional, 4 if has_biases else 2
    saves = torch.is_grad_enabled() and any(t.requires_grad for t in (x, states, *weights))
    x = x.transpose(0, 1) if is_batch_first else x
    last = []
    for layer in range(count):
        outputs = []
        for k in range(layer * directions, (layer + 1) * directions):
            of_input, of_hidden, *biases = weights[k * each : (k + 1) * each]
            early, late = biases or (None, None)
            if biases and kind != "gru":  # Only there does a gate come between the two.
                early, late = biases[0] + biases[1], None
            from_inputs = torch.nn.functional.linear(x, of_input, early)
            final, output, _ = recur(
                kind, from_inputs, states[k], of_hidden, late, k % directions == 1, saves
            )
            last.append(final)
            outputs.append(output)
        x = torch.cat(outputs, 2) if is_bidirectional else outputs[0]
        if dropout and trains and layer < count - 1:
            x = torch.dropout(x, dropout, True)
    finals = [torch.stack([final[k] for final in last]) for k in range(states.shape[1])]
    return x.transpose(0, 1) if is_batch_first else x, *finals
