"""Gradients of fake GPU tensors in a CPU build, whose autograd engine would ask for a stream."""

import torch
from torch.autograd.graph import get_gradient_edge


def grad(outputs, inputs, grad_outputs, **_options):
    """Stands for torch.autograd.grad. It calls the same nodes, in the same order."""
    totals = {}

    def edge(tensor):
        return get_gradient_edge(tensor)[:2]

    def add(node, position, gradient):
        if node is None or gradient is None:
            return
        wanted = node._input_metadata[position]
        gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
        earlier = totals.get((node, position))
        totals[node, position] = gradient if earlier is None else earlier + gradient

    results = list(map(edge, inputs))
    seen = {node for node, _ in results}
    roots = list(map(edge, outputs))
    with torch.no_grad():
        for root, gradient in zip(roots, grad_outputs, strict=True):
            add(*root, gradient)
        while ready := {node for node, _ in totals} - seen:
            node = max(ready, key=lambda each: each._sequence_nr())
            seen.add(node)
            given = [totals.get((node, k)) for k in range(len(node._input_metadata))]
            gradients = getattr(node, "apply", node)(*given)
            gradients = gradients if isinstance(gradients, tuple) else (gradients,)
            for target, gradient in zip(node.next_functions, gradients, strict=False):
                add(*target, gradient)
    return tuple(map(totals.get, results))
