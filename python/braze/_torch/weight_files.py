"""Moves a model's parameters out of memory, into a file that is mapped in their place."""

import ctypes
import mmap
import os
import tempfile
from pathlib import Path

import torch

from braze import _core

_FEWEST_BYTES = 1 << 16


def move_to_file(model: torch.nn.Module, folder: Path) -> None:
    """Parameters that share a storage go on sharing one. If this fails, none has changed."""
    sharing: dict[int, list[torch.nn.Parameter]] = {}
    for weight in model.parameters():
        is_plain = type(weight) is torch.nn.Parameter and weight.layout == torch.strided
        is_private = is_plain and weight.is_cpu and not weight.is_shared()
        if is_private and weight.untyped_storage().nbytes() >= _FEWEST_BYTES:
            sharing.setdefault(id(weight.untyped_storage()), []).append(weight)
    if not sharing:
        return
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The file has no name, so nothing else can change it, and it goes with the last parameter.
    with tempfile.TemporaryFile(dir=folder) as file:
        starts = []
        for weights in sharing.values():
            starts.append(file.seek(file.tell() + -file.tell() % mmap.PAGESIZE))
            storage = weights[0].untyped_storage()
            file.write((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))
        file.flush()
        os.fsync(file.fileno())
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    for start, weights in zip(starts, sharing.values(), strict=True):
        count = weights[0].untyped_storage().nbytes()
        mapped = torch.frombuffer(mapping, dtype=torch.uint8, count=count, offset=start)
        for weight in weights:
            layout = int(weight.storage_offset()), weight.shape, weight.stride()
            weight.data = torch.empty(0, dtype=weight.dtype).set_(mapped.untyped_storage(), *layout)
    del storage
    _core.release_memory()  # The allocator would keep the smaller ones for reuse.
