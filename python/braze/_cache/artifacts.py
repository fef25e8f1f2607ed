"""A compiled graph as bytes that PyTorch keeps, for aot_compile and caching_precompile.

They are the line "braze graph 1", and a pickle of a dict of bytes and text. `graph` and `options`
are all that it takes to compile the graph again. `function` and `bundle`, which has the kernels,
serve only where `build` is the same.
"""

import pickle
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from braze import _core
from braze._cache import saved_graphs
from braze._cache.entries import Entry, explain, keys_of
from braze._cache.graph_function import GraphFunction
from braze._torch.private import precompile
from braze.options import parse_options

_HEADING = b"braze graph 1\n"
_AGAIN = "it is compiled again when it is loaded"


class Artifact:
    def __init__(self, module: GraphModule) -> None:
        """Before the backend rewrites the graph. Only `dumps` raises."""
        self._graph: bytes | Exception
        try:
            self._graph = saved_graphs.dumps(module)
        except Exception as problem:
            self._graph = problem

    def dumps(self, options: _core.Options, function: GraphFunction | None) -> bytes:
        if isinstance(self._graph, Exception):
            raise pickle.PicklingError(f"braze cannot save this graph: {self._graph}")
        options = function.options if function else options
        # The processor that loads it may have another level.
        texts = {key: text for key, text in options.on_code().items() if key != "isa"}
        saved: dict[str, Any] = {"graph": self._graph, "options": texts}
        try:
            if function is not None:
                saved |= {"function": function.dumps(), "build": _build(options)}
            if function is not None and options.cache:
                saved["bundle"] = _core.export_bundle(options, keys_of(function.traced.graphs))
        except Exception as problem:
            explain("a saved graph", _AGAIN, problem)
        return _HEADING + pickle.dumps(saved)


def loads(content: bytes, backend: Callable[..., Any]) -> Callable[..., Any]:
    if not content.startswith(_HEADING):
        raise ValueError("this graph was saved by a later release of braze, or is damaged")
    saved = pickle.loads(content.removeprefix(_HEADING))
    options = parse_options(saved["options"])
    if saved.get("build") == _build(options):
        try:
            if options.cache and "bundle" in saved:
                _core.import_bundle(options, saved["bundle"])
        except (OSError, ValueError) as problem:
            explain("a saved graph", "its kernels are compiled again", problem)
        return GraphFunction.loads(saved["function"], {}).restored()
    if options.quantizes and options.quantize_skip:
        message = "a graph that another build saved has lost the names for quantize_skip"
        warnings.warn(f"{message}, so braze quantizes none of it; save it again", stacklevel=1)
        saved["options"]["quantize"] = "none"
    with precompile.outside_packages():
        graph = saved_graphs.loads(saved["graph"])
        compiled = torch.compile(graph, backend=backend, options=saved["options"])

    def call(*args: Any) -> Any:
        with precompile.outside_packages():
            return compiled(*args)

    return call


def _build(options: _core.Options) -> str:
    return Entry("artifact", "", {}, options).key
