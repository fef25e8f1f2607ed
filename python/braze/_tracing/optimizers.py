"""Undoes what Dynamo's choice of an optimizer's capturable form changes in its results."""

import inspect
import operator

import torch
from torch.fx import GraphModule, Node

_ADAM = f'File "{inspect.getfile(torch.optim.Adam)}"'


def allow_rate_of_zero(module: GraphModule) -> None:
    """Adam divides by root / (correction * step) + eps / step, which is 0 / 0 for a step of 0 where
    there has been no gradient. This makes it (root / correction + eps) / step.
    """
    changed = False
    for total in module.graph.find_nodes(op="call_method", target="add_"):
        if _ADAM not in (total.meta.get("stack_trace") or "") or len(total.args) != 2:
            continue
        quotient, share = total.args
        root, product = _operands(quotient, operator.truediv)
        correction, step = _operands(product, operator.mul)
        eps, same_step = _operands(share, operator.truediv)
        if step is None or step is not same_step:
            continue
        quotient.args = root, correction
        with module.graph.inserting_before(total):
            shifted = module.graph.call_function(operator.add, (quotient, eps))
        shifted.meta = dict(total.meta)
        total.target, total.args = "div_", (shifted, step)
        changed = True
    if changed:
        module.recompile()


def _operands(node: object, op: object) -> tuple[Node | None, ...]:
    if isinstance(node, Node) and node.target is op:
        return node.args  # type: ignore[return-value]
    return None, None
