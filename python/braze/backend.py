"""The `torch.compile` backend. A call that comes from the cache imports little more than this."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from braze import _core
from braze._backend.garbage import collected_rarely
from braze._cache import artifacts
from braze._debug.report import add_to_profile
from braze._torch import private
from braze._torch.private import direct_call, module_guards, precompile
from braze._torch.private.frames import Frame
from braze.options import parse_options

precompile.read_packages_with(lambda file: _core.read_trusted(parse_options({}), file))


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    parsed = parse_options(options or {}, mode)
    name, is_ahead_of_time = precompile.name_in_package(module), precompile.is_ahead_of_time()
    artifact = artifacts.Artifact(module) if name or is_ahead_of_time else None
    with collected_rarely():
        from braze._backend.graphs import compile_with_parts

        on_graph = add_to_profile if parsed.profile else None
        compiled, function = compile_with_parts(module, inputs, parsed, on_graph)
        Frame.note_graph(function)
        module_guards.watch_modules()
    if mode is None and private.is_whole_frame():
        direct_call.offer(compiled, dict(options or {}))
    if artifact is None:
        return compiled
    save = functools.partial(artifact.dumps, parsed, function)
    if name is None:
        return SerializableGraph(compiled, save)

    def add_to_package() -> None:
        with contextlib.suppress(pickle.PicklingError):  # Dynamo then leaves the frame out.
            precompile.add_to_package(name, SerializableGraph.deserialize_compile_artifacts, save())

    function.traced.when_whole(add_to_package) if function else add_to_package()
    return compiled


class SerializableGraph(precompile.SerializableCallable):
    """Files from `aot_compile` have the name of this class."""

    def __init__(self, compiled: Callable[..., Any], save: Callable[[], bytes]) -> None:
        self._compiled, self._save = compiled, save

    @classmethod
    def serialize_compile_artifacts(cls, fn: "SerializableGraph") -> bytes:
        return fn._save()

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "SerializableGraph":
        return cls(artifacts.loads(data, backend), lambda: data)

    def __call__(self, *args: Any) -> Any:
        return self._compiled(*args)
