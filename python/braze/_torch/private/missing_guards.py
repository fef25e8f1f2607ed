"""Guards that Dynamo leaves out, without which a later call would get an earlier call's answer."""

import dataclasses
from typing import Any

from torch._dynamo.guards import GuardBuilder
from torch._dynamo.variables import ConstDictVariable
from torch._guards import Guard

_HANDLERS = ("['KeyError']", "['LookupError']", "['Exception']")
_OF_MODULES = ("._modules", "._parameters", "._buffers", "_hooks")


def completed(output: Any) -> list[Guard]:
    """The guards of the frame, and those."""
    lengths = [x.make_guard(GuardBuilder.SEQUENCE_LENGTH) for x in dicts_that_may_lack_keys(output)]
    return [*map(_minding_hooks, output.guards), *lengths]


def _minding_hooks(guard: Guard) -> Guard:
    """By default, Dynamo would go on ignoring a hook that is added later."""
    if guard.create_fn_name() != "EMPTY_NN_MODULE_HOOKS_DICT":
        return guard
    return dataclasses.replace(guard, create_fn=GuardBuilder.SEQUENCE_LENGTH, _hash=None)


def dicts_that_may_lack_keys(output: Any) -> list[Any]:
    """A look-up that fails gets no guard. Its only sign is that a handler has read a builtin."""
    guarded = {guard.name: guard.originating_source for guard in output.guards}
    if not any(name.endswith(_HANDLERS) for name in guarded):
        return []
    return [
        guarded[source.name]
        for source, variable in output.variable_tracker_cache.items()
        if source.name in guarded
        and not source.name.endswith(_OF_MODULES)
        and variable.is_realized()
        and isinstance(variable, ConstDictVariable)
    ]
