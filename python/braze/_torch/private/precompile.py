"""PyTorch's own ways to keep compiled code: aot_compile, caching_precompile and artifacts."""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch._dynamo import aot_compile_types, precompile_context
from torch._dynamo.package import DynamoCache
from torch.compiler._cache import CacheArtifactManager
from torch.fx import GraphModule

from braze._torch import private

SerializableCallable = aot_compile_types.SerializableCallable

# load_cache_artifacts knows this type with no import of braze, and writes it to a file as it is.
_ARTIFACT_TYPE = "precompile"
_FILE = "entry"


def is_ahead_of_time() -> bool:
    """Whether `aot_compile` is calling the backend."""
    return private.current_output() is None and torch._functorch.config.force_autograd_cache


def name_in_package(module: GraphModule) -> str | None:
    """What Dynamo calls this graph, if it will save the frame."""
    output = private.current_output()
    is_saved = output is not None and output.package is not None
    return module.meta.get("backend_id") if is_saved else None


def outside_packages() -> contextlib.AbstractContextManager[Any]:
    config: Any = torch._dynamo.config
    patch: contextlib.AbstractContextManager[Any] = config.patch(caching_precompile=False)
    return patch


def with_backward_at_once() -> contextlib.AbstractContextManager[Any]:
    config: Any = torch._functorch.config
    patch: contextlib.AbstractContextManager[Any] = config.patch(
        force_non_lazy_backward_lowering=True
    )
    return patch


class _PackagedGraph(precompile_context.BackendCacheArtifact[Any]):
    def after_deserialization(self) -> Any:
        load, saved = self.content
        return load(saved)


def add_to_package(name: str, load: Callable[[bytes], Any], saved: bytes) -> None:
    precompile_context.PrecompileContext.record_artifact(_PackagedGraph(name, (load, saved)))


def read_packages_with(read: Callable[[Path], bytes]) -> None:
    """PyTorch would unpickle a file that anyone could have written."""
    vars(DynamoCache)["read"] = lambda key: pickle.loads(read(_file_of(key)))


def _file_of(key: str) -> Path:
    return Path(DynamoCache.path_prefix(), key, _FILE)


@dataclasses.dataclass(frozen=True)
class _LazyArtifact:
    """Most programs never save theirs, so its content is not held in memory."""

    key: str
    folder: Path
    make: Callable[[], bytes] = dataclasses.field(compare=False)

    @property
    def content(self) -> bytes:
        return self.make()

    @staticmethod
    def type() -> str:
        return _ARTIFACT_TYPE


def add_to_artifacts(key: str, folder: Path, make: Callable[[], bytes]) -> None:
    """For `torch.compiler.save_cache_artifacts`."""
    artifact: Any = _LazyArtifact(f"braze-{key}", folder, make)
    if artifact not in CacheArtifactManager._seen_artifacts:
        CacheArtifactManager._seen_artifacts.add(artifact)
        CacheArtifactManager._new_cache_artifacts[_ARTIFACT_TYPE].append(artifact)


def loaded_artifact(key: str) -> Path:
    """Where `torch.compiler.load_cache_artifacts` puts it."""
    return _file_of(f"braze-{key}")
