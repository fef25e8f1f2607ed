"""The Python half of a compiled graph.

A call keeps its Python objects in one list of slots. Stages of steps work on that list: one before
the kernels, one for each host call, and one after. Most graphs have no step at all.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Boxed = Callable[[list[Any]], Any]

PROLOGUE = 0
EPILOGUE = sys.maxsize


@dataclass(frozen=True)
class Slot:
    index: int
    stage: int  # The stage that fills it.


@dataclass
class _Step:
    target: int
    function: Callable[..., Any]
    args: Any
    kwargs: Any
    reads: list[Slot]
    expired: list[int] = field(default_factory=list)
    is_plain: bool = field(init=False)  # Its arguments are just `reads`, which is quicker.

    def __post_init__(self) -> None:
        self.is_plain = not self.kwargs and all(isinstance(arg, Slot) for arg in self.args)


def _slots_in(template: object) -> Iterator[Slot]:
    if isinstance(template, Slot):
        yield template
    elif isinstance(template, list | tuple | dict):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _slots_in(item)


def _fill(template: object, slots: list[Any]) -> Any:
    if isinstance(template, Slot):
        return slots[template.index]
    if isinstance(template, list):
        return [_fill(item, slots) for item in template]
    if isinstance(template, tuple):
        return tuple([_fill(item, slots) for item in template])
    if isinstance(template, dict):
        return {key: _fill(item, slots) for key, item in template.items()}
    return template


class _Stage(list[_Step]):
    def __call__(self, slots: list[Any]) -> None:
        for step in self:
            if step.is_plain:
                slots[step.target] = step.function(*[slots[slot.index] for slot in step.reads])
            else:
                slots[step.target] = step.function(
                    *_fill(step.args, slots), **_fill(step.kwargs, slots)
                )
            for index in step.expired:
                slots[index] = None


@dataclass(frozen=True)
class Script:
    """What the core reads; python/bindings/compiled_graph.h describes it."""

    argument_count: int
    initial_slots: list[Any]
    prologue: Boxed | None
    host_calls: tuple[Boxed | None, ...]
    epilogue: Boxed | None
    results: list[int]
    expendable: list[int]
    inputs_may_be_lazy: bool
    device: object


class ScriptBuilder:
    def __init__(self) -> None:
        self._initial: list[Any] = []
        self._stages = [_Stage()]
        self._epilogue = _Stage()
        self._kept: set[int] = set()

    @property
    def last_stage(self) -> int:
        return len(self._stages) - 1

    def open_stage(self) -> int:
        """Starts the stage of the next host call, which the caller adds to the graph."""
        self._stages.append(_Stage())
        return self.last_stage

    def slot(self, stage: int = PROLOGUE, initial: object = None) -> Slot:
        self._initial.append(initial)
        return Slot(len(self._initial) - 1, stage)

    def keep(self, slot: Slot) -> int:
        """The index of a slot that the core reads, so that no step may empty it."""
        self._kept.add(slot.index)
        return slot.index

    def call(
        self, function: Callable[..., Any], args: Any, kwargs: Any = None, stage: int = PROLOGUE
    ) -> Slot:
        """Adds a step to `stage`, or to the first later one in which its arguments exist."""
        reads = list(_slots_in((args, kwargs)))
        result = self.slot(max([stage, *(slot.stage for slot in reads)]))
        steps = self._epilogue if result.stage == EPILOGUE else self._stages[result.stage]
        steps.append(_Step(result.index, function, args, kwargs or {}, reads))
        return result

    def hand_over(self, slot: Slot) -> tuple[int, bool]:
        """Where the core can read this value, and whether that takes a new host call."""
        if slot.stage == PROLOGUE:
            return self.keep(slot), False
        return self.keep(self.alias(slot, self.open_stage())), True

    def alias(self, slot: Slot, stage: int = PROLOGUE) -> Slot:
        """A second slot with the same value, which the core can empty when it is done with it."""
        return self.call(_identity, [slot], stage=stage)

    def finish(
        self,
        argument_count: int,
        results: Sequence[Slot],
        inputs_may_be_lazy: bool,
        frees_arguments: bool,
        device: object,
    ) -> Script:
        indices = [self.keep(slot) for slot in results]
        needed = set(self._kept)
        for stage in reversed([*self._stages, self._epilogue]):
            for step in reversed(stage):
                step.expired = list({step.target, *(slot.index for slot in step.reads)} - needed)
                needed.update(step.expired)
        later_steps = [step for stage in (*self._stages[1:], self._epilogue) for step in stage]
        held = {*indices, *(slot.index for step in later_steps for slot in step.reads)}
        prologue, *host_calls = (stage or None for stage in self._stages)
        return Script(
            argument_count,
            [value if k in needed else None for k, value in enumerate(self._initial)],
            prologue,
            tuple(host_calls),
            self._epilogue or None,
            indices,
            [k for k in range(argument_count) if frees_arguments and k not in held],
            inputs_may_be_lazy,
            device,
        )


def _identity(value: object) -> object:
    return value
