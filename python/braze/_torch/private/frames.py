"""Gets each frame that Dynamo is about to compile for one result of `torch.compile`."""

import dataclasses
import json
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo import convert_frame, pgo
from torch._dynamo import guards as dynamo_guards
from torch._dynamo import source as sources
from torch._dynamo.types import ConvertFrameReturn
from torch._guards import ChainedSource
from torch.autograd import forward_ad

from braze._torch import private
from braze._torch.private import context, missing_guards, recurrent


def intercept(compiled: Any, convert: Callable[["Frame"], Any]) -> None:
    """`convert` gives the result of one of the frame's methods."""
    if getter := getattr(compiled, "__dict__", {}).get("get_compiler_config"):
        callback = getter.__closure__[0].cell_contents.callback
        usual = callback._torchdynamo_orig_backend
        callback._torchdynamo_orig_backend = _Interceptor(usual, convert)


@dataclasses.dataclass(eq=False)
class _Interceptor:
    usual: Any
    convert: Callable[["Frame"], Any]

    def __post_init__(self) -> None:
        # Dynamo's hook reads it, where no Python code may run.
        self._torchdynamo_orig_backend = self.usual._torchdynamo_orig_backend

    def __call__(self, frame: Any, entry: Any, hooks: Any, state: Any, skip: int = 0) -> Any:
        def compile_(own_hooks: Any) -> Any:
            return self.usual(frame, entry, own_hooks, state, skip=skip)

        if not convert_frame.has_tensor_in_frame(frame):
            return compile_(hooks)
        return self.convert(Frame(frame, hooks, state, compile_))

    @property
    def _clone_with_backend(self) -> Any:
        return self.usual._clone_with_backend


@dataclasses.dataclass
class Outcome:
    """What Dynamo has made of a frame with no graph break."""

    guards: list[Any]
    layouts: dict[Any, tuple[list[int | None], ...]]  # Each tensor's traced sizes and strides.
    ordered: set[Any]  # The sources of the dicts whose order counts.
    unguarded: list[Any]  # What it has read and takes never to change, such as os.environ.
    traced: list[types.CodeType]
    installed: set[str]  # The globals that it has added.
    compiled: Any  # As given to `note_graph`.
    code: Any = None  # The rewritten one.


class Frame:
    _active: ClassVar[list["Frame"]] = []  # Dynamo's lock guards it.

    def __init__(self, frame: Any, hooks: Any, state: Any, compile_: Callable[[Any], Any]) -> None:
        self.code: types.CodeType = frame.f_code
        self.variables: dict[str, Any] = frame.f_locals
        self.scope: dict[str, Any] = frame.f_globals
        self.state, self._hooks, self._compile = state, hooks, compile_
        self._graph: tuple[Any, Any, list[Any]] | None = None

    @classmethod
    def note_graph(cls, compiled: Any) -> None:
        """The backend calls it, while the guards are still Dynamo's own."""
        output = private.current_output()
        if cls._active and output is not None and output.root_tx.f_code is cls._active[-1].code:
            cls._active[-1]._graph = output, compiled, _unguarded(output)

    def compile(self) -> tuple[Any, Outcome | None]:
        outcomes = []

        def note(guards: Any) -> None:
            output, compiled, unguarded = self._graph or (None, None, [])
            if output and not (
                output.compile_subgraph_reason.graph_break or output.aotautograd_guards
            ):
                outcomes.append(_outcome(output, list(guards), unguarded, compiled))

        self._active.append(self)
        try:
            with recurrent.allowed_in_dynamo():
                result = self._compile(dataclasses.replace(self._hooks, guard_export_fn=note))
        finally:
            self._active.pop()
            self._graph = None
        if not outcomes or result.guarded_code is None:
            return result, None
        return result, dataclasses.replace(outcomes[-1], code=result.guarded_code.code)

    def run_eagerly(self) -> Any:
        """For this call only, and with all that it calls."""
        # fullgraph=True would otherwise complain that nothing was compiled.
        count = getattr(eval_frame, "set_fullgraph_compiled_frame_count", None)
        if count is not None and count(-1) >= 0:
            count(1)
        skip = eval_frame._FrameAction.SKIP
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        return ConvertFrameReturn(frame_exec_strategy=strategy, apply_to_code=False)

    def sizes_seen(self) -> bytes:
        """What Dynamo goes by when it makes a size dynamic."""
        return pickle.dumps(dict(self._sizes()))

    def add_sizes_seen(self, seen: bytes) -> None:
        own = self._sizes()
        for name, sizes in pickle.loads(seen).items():
            own[name] |= sizes

    def _sizes(self) -> Any:
        return pgo.get_code_state()[pgo.CodeId.make(self.code)].automatic_dynamic


def _unguarded(output: Any) -> list[Any]:
    guarded = {guard.name for guard in output.guards}
    return missing_guards.dicts_that_may_lack_keys(output) + [
        source
        for source, variable in output.variable_tracker_cache.items()
        if source.name not in guarded and variable.is_realized() and _is_from_a_variable(source)
    ]


def _is_from_a_variable(source: Any) -> bool:
    while isinstance(source, ChainedSource):
        source = source.base
    return isinstance(source, sources.LocalSource | sources.GlobalSource)


def _outcome(output: Any, guards: list[Any], unguarded: list[Any], compiled: Any) -> Outcome:
    layouts = {
        source: tuple(
            dynamo_guards.convert_to_concrete_values(layout[name] or ())
            for name in ("size", "stride")
        )
        for source, layout in output.input_source_to_sizes_strides.items()
    }
    traced = list(output.tracing_context.traced_code)
    ordered, installed = set(output.guard_on_key_order), set(output.installed_globals)
    return Outcome(guards, layouts, ordered, unguarded, traced, installed, compiled)


def why_unrepeatable() -> str | None:
    """Why compiling a frame now may do more than its guards and `settings` can tell."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    reasons = {
        "a torch function mode is active": torch._C._len_torch_function_stack() > 0,
        "a torch.func transform is active": torch._C._are_functorch_transforms_active(),
        "forward-mode AD is active": forward_ad._current_level >= 0,
        "there are hooks for saved tensors": torch._C._autograd._top_saved_tensors_default_hooks(
            True
        ),
        "there are hooks on Dynamo's bytecode": convert_frame._bytecode_hooks,
        "caching_precompile is on": torch._dynamo.config.caching_precompile,
        "force_disable_caches is on": torch.compiler.config.force_disable_caches,
        "a process group is active": distributed,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def settings() -> dict[str, object]:
    guard: Any = torch._C._dynamo.guards.GlobalStateGuard()
    state = json.loads(guard.__getstate__())
    del state["num_threads"]  # The fingerprint of torch.get_num_threads has it.
    return context.process_settings() | {
        "python": sys.version,
        "state": state,
        "dynamo": context.changed_settings(torch._dynamo.config),
        "compiler": context.changed_settings(torch.compiler.config),
        "shapes": context.changed_settings(torch.fx.experimental._config),
    }


def recompile_limit() -> int:
    return torch._dynamo.config.recompile_limit
