"""A just-in-time compiler for PyTorch. Importing it does not import PyTorch."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from braze import _core
from braze._debug.report import Report, profile
from braze._translate.records import Kernel
from braze.errors import FallbackWarning, UnsupportedError, VerificationError
from braze.options import encode_options, parse_options

__all__ = [
    "FallbackWarning",
    "Kernel",
    "Report",
    "UnsupportedError",
    "VerificationError",
    "compile",
    "explain",
    "export",
    "load",
    "onnxruntime_library",
    "profile",
    "release_memory",
    "release_weights",
    "stats",
]
__version__ = _core.__version__

_PROFILED_CALLS = 5


def compile(
    model: Callable[..., Any],
    *,
    dynamic: bool | None = None,
    dynamic_shapes: Any = None,
    fullgraph: bool = False,
    **options: Any,
) -> Callable[..., Any]:
    """Like `torch.compile(model, backend="braze", options=options)`.

    Its calls cost less, a later process does not trace it, and it also compiles what a model's
    `generate()` calls. `dynamic_shapes` is as in `torch.export.export`.
    """
    import torch

    parsed = parse_options(options)  # A bad option fails here, not at the first call.
    if parsed.background and not parsed.cache:
        raise ValueError("background needs the cache, through which the compiled code comes back")
    if dynamic is not None and dynamic_shapes is not None:
        raise ValueError("dynamic_shapes says which sizes are dynamic, so leave dynamic unset")
    compile_ = functools.partial(_compile, dynamic=dynamic, fullgraph=fullgraph, options=options)
    if isinstance(model, torch.nn.Module) and "quantize_skip" in options:
        from braze._tracing.quantization import refuse_unknown_names

        refuse_unknown_names(model, parsed)
    if isinstance(model, torch.jit.ScriptModule):
        from braze._backend.scripts import CompiledScript

        return CompiledScript(
            model, functools.partial(compile_, dynamic_shapes=dynamic_shapes), parsed
        )
    compiled: Callable[..., Any] = compile_(model, dynamic_shapes=dynamic_shapes)
    if isinstance(model, torch.nn.Module) and hasattr(type(model), "generate"):
        from braze._torch.generating import generate

        # An attribute that is set in the usual way goes to the model.
        vars(compiled)["generate"] = functools.partial(generate, model, compile_, dynamic is None)
    return compiled


def _compile(
    model: Callable[..., Any], options: dict[str, Any], dynamic_shapes: Any = None, **settings: Any
) -> Any:
    import torch

    from braze._backend.declared_sizes import DeclaredSizes
    from braze._backend.frames import FrameCompiler
    from braze._torch.private import direct_call, frames
    from braze.backend import backend

    sizes = None if dynamic_shapes is None else DeclaredSizes(model, dynamic_shapes)
    compiled = torch.compile(model, backend=backend, options=options, **settings)
    frames.intercept(compiled, FrameCompiler(options, sizes))
    return direct_call.with_direct_calls(compiled, options)


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    fullgraph: bool = False,
    html: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Compiles and calls `fn(*args, **kwargs)`, and says what it became.

    With `profile=True` it calls `fn` a few more times, to time each kernel. `html` names a file
    to write the report to, as one page.
    """
    import torch

    from braze._backend.graphs import compile_module
    from braze._torch.private.releases import ISOLATED
    from braze._translate.records import GraphRecord

    parsed = parse_options(options)
    records: list[GraphRecord] = []

    def recording_backend(module: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        return compile_module(module, inputs, parsed, records.append)

    # Isolated, so that explaining a function does not use up its limit of recompilations.
    settings: dict[str, Any] = {"dynamic": dynamic, **ISOLATED}
    compiled = torch.compile(fn, backend=recording_backend, fullgraph=fullgraph, **settings)
    compiled(*args, **kwargs or {})
    if parsed.profile:
        for record in records:
            record.forget_times()
        for _ in range(_PROFILED_CALLS):
            compiled(*args, **kwargs or {})
    report = Report.of(records)
    if html is not None:
        with open(html, "w", encoding="utf-8", errors="replace") as page:
            page.write(report.html())
    return report


def export(
    model: Callable[..., Any] | str | os.PathLike[str],
    args: Sequence[Any],
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Writes `model(*args, **kwargs)`, for inference, as one file with its weights and code.

    `dynamic_shapes` is as in `torch.export.export`. The options `isa` and `target` take lists.
    `model` may also be the path of an ONNX file, for which `args` may be empty.
    """
    if isinstance(model, str | os.PathLike):
        if dynamic_shapes is not None or kwargs:
            raise ValueError("an ONNX file has its own dynamic sizes, and takes examples in order")
        variants = _core.parse_export_options(encode_options(options))
        _core.export_onnx(Path(model), [list(each.shape) for each in args], variants, Path(path))
        return
    from braze._export.exporting import export_model

    export_model(model, args, dict(kwargs or {}), Path(path), dynamic_shapes, options)


def load(path: str | os.PathLike[str], **options: Any) -> Callable[..., Any]:
    """Opens a file from `export`, an ONNX file, a `.pt2` file or TorchScript, to be called.

    All but ONNX can hold code, so trust them like a program.
    """
    from braze._export import archives
    from braze._export.loading import load_model

    if archives.is_archive(Path(path)):
        return archives.load_archive(
            Path(path), functools.partial(compile, **{"freeze": True, **options})
        )
    return load_model(Path(path), options)


def onnxruntime_library() -> str:
    """The execution provider, for `onnxruntime.register_execution_provider_library`."""
    return str(_core.onnx_runtime_library())


def release_memory() -> None:
    """Returns the scratch that is kept for later calls, and the free heap, to the system."""
    _core.release_memory()


def release_weights(model: Any, folder: str | os.PathLike[str] | None = None) -> None:
    """Moves the model's parameters to an unnamed file in `folder`, by default the cache's.

    They keep their values, and are read back as they are used. A model that is compiled with
    `quantize` then takes only the memory of its rounded weights.
    """
    from braze._torch.weight_files import move_to_file

    move_to_file(model, parse_options({}).cache_dir if folder is None else Path(folder))


def stats() -> dict[str, int]:
    """Counts since the process began."""
    return _core.stats()
