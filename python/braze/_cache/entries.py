"""One entry of the cache, which also travels among PyTorch's cache artifacts."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

import torch

import braze
from braze import _core
from braze._torch.private import precompile


class Entry:
    def __init__(self, kind: str, name: str, parts: dict[str, str], options: _core.Options) -> None:
        own = {
            "pytorch": f"{torch.__version__} {torch.version.git_version}",
            "cpu": torch.backends.cpu.get_cpu_capability(),  # 4-bit weights are laid out for it.
            "adapter": _adapter_digest(),
        }
        self._entry = _core.GraphEntry(kind, name, parts | own, options)
        self._options = options
        self.key = self._entry.key

    def load(self) -> bytes | None:
        if payload := self._entry.load():
            return payload
        if not (file := precompile.loaded_artifact(self.key)).exists():
            return None
        _core.import_bundle(self._options, _core.read_trusted(self._options, file))
        return self._entry.load()

    def save(self, payload: bytes, seconds: float, details: dict[str, str]) -> None:
        self._entry.save(payload, seconds, details)

    def add_to_artifacts(self, graphs: Iterable[_core.CompiledGraph]) -> None:
        """With the kernels of these graphs."""
        make = functools.partial(_core.export_bundle, self._options, [self.key, *keys_of(graphs)])
        precompile.add_to_artifacts(self.key, self._options.cache_dir, make)


def keys_of(graphs: Iterable[_core.CompiledGraph]) -> list[str]:
    return sorted({key for graph in graphs for key in graph.cache_keys})


def explain(name: str, outcome: str, reason: object) -> None:
    message = f"{name}: {outcome}: {str(reason) or repr(reason)}"
    _core.log_info("cache", message.encode(errors="replace").decode())


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


@functools.cache
def _adapter_digest() -> str:
    files = sorted(Path(braze.__file__).parent.rglob("*.py"))
    return digest(b"".join(file.read_bytes() for file in files))
