"""Exports state that a model carries from call to call by rebinding it, or else refuses that.

Changing an attribute is harmless if a call after another one does, returns and leaves the same as
a first call. Caches and attributes that are only written pass that test.
"""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from braze._export.snapshot import Snapshot
from braze._torch import nodes, private
from braze._torch.private import exported
from braze.errors import UnsupportedError


def trace(call: exported.Call) -> exported.Program:
    for writes_back in (False, True):
        once, changes = _trace_watching(call, writes_back, twice=False)
        if not changes:
            return once
        twice, later = _trace_watching(call, writes_back, twice=True)
        paths = [path for path in changes | later if changes.get(path) != later.get(path)]
        if not paths and _repeats(once, twice):
            return once
    raise UnsupportedError(
        f"braze cannot export a model that carries {', '.join((paths or list(changes))[:5])} from"
        " call to call. Make it a buffer that keeps its shape, or pass it in and out."
    )


def _trace_watching(
    call: exported.Call, writes_back: bool, twice: bool
) -> tuple[exported.Program, dict[str, str]]:
    """Also gives what the call changes, or two calls do. The model is left as it was."""
    model, original = call.model, Snapshot(call.model)
    starts: list[Snapshot] = []
    changes: dict[str, str] = {}

    def start(_model: object, args: Any, kwargs: Any) -> None:
        starts.append(Snapshot(model))
        if twice and len(starts) == 1:
            args, kwargs = private.map_tensors(torch.clone, (args, kwargs))
            model(*args, **kwargs)

    def finish(_model: object, _args: object, result: Any) -> Any:
        if writes_back:
            result = private.map_tensors(torch.clone, result)  # It may be the old state.
            _write_back(original, starts[0], Snapshot(model))
        changes.clear()
        changes.update(Snapshot(model).changes_since(starts[0]))
        return result

    with (
        model.register_forward_pre_hook(start, prepend=True, with_kwargs=True),
        model.register_forward_hook(finish),
    ):
        try:
            return exported.Program(call), changes
        finally:
            original.restore()


def _write_back(original: Snapshot, before: Snapshot, after: Snapshot) -> None:
    """Turns `self.x = y` into `self.x.copy_(y)`, where nothing can tell the two apart."""
    unshared, writes = original.unshared_tensors(), []
    for path, new in after.unshared_tensors().items():
        old: Any = before.values.get(path)
        if path not in unshared or old is new:
            continue
        if after.can_put(path) and (old.dtype, str(old.shape)) == (new.dtype, str(new.shape)):
            writes.append((path, old, new.clone()))
    for path, old, new in writes:
        after.put(path, old.copy_(new))


def _repeats(once: exported.Program, twice: exported.Program) -> bool:
    """Whether `twice` computes only what `once` does, from copies of its inputs and from them."""
    table: dict[str, int] = {}
    first, second = _numbered(once, table, copies=True), _numbered(once, table, copies=False)
    both = _numbered(twice, table, copies=False)
    draws = [sum(map(nodes.is_random, each.module.graph.nodes)) for each in (once, twice)]
    return {*both} <= {*first, *second} and both[-1] == second[-1] and 2 * draws[0] == draws[1]


def _numbered(program: exported.Program, table: dict[str, int], copies: bool) -> list[int]:
    """Value numbering, in which a weight keeps its number when it is changed in place."""
    numbers: dict[Node, int] = {}
    found: list[int] = []

    def number(*parts: object) -> int:
        found.append(table.setdefault(repr(parts), len(table)))
        return found[-1]

    inputs = program.module.graph.find_nodes(op="placeholder")
    weights = {inputs[k] for k in program.weights}
    for node in program.module.graph.nodes:
        value = nodes.traced_value(node)
        if node in weights or node.op == "get_attr" or not (torch.is_tensor(value) or node.args):
            numbers[node] = number(getattr(value, "shape", None))
        elif node.op == "placeholder":
            numbers[node] = number(node.name)
            if copies:
                numbers[node] = number(torch.ops.aten.clone.default, ([numbers[node]],), {})
        elif isinstance(value, private.Symbolic):
            numbers[node] = table.setdefault(repr(private.hint_of(value)), len(table))
        else:
            args, kwargs = map_arg((node.args, node.kwargs), lambda used: [numbers[used]])
            numbers[node] = number(node.target, args, dict(kwargs))
            if private.is_mutating(node.target) and nodes.first_input(node) in weights:
                weights.add(node)
                numbers[node] = numbers[nodes.first_input(node)]
    return found
