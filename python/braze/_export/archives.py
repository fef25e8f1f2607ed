"""Opens PyTorch's own files, with its own loaders."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Function = Callable[..., Any]


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def load_archive(path: Path, compile_: Callable[[Function], Function]) -> Function:
    import torch

    from braze._torch.private import torchscript

    try:
        with zipfile.ZipFile(path) as archive:
            # PyTorch's readers would take damaged weights as they are.
            if damaged := archive.testzip():
                raise ValueError(f"its part {damaged!r} is damaged")
            names = {Path(name).name for name in archive.namelist()}
        if "archive_format" not in names and "constants.pkl" not in names:
            raise ValueError("it is from neither torch.export.save nor torch.jit.save")
        with path.open("rb") as file:
            is_exported = "archive_format" in names
            model = torch.export.load(file).module() if is_exported else torchscript.load(file)
    except (zipfile.BadZipFile, RuntimeError, ValueError) as problem:
        raise ValueError(f"cannot load {str(path)!r}: {problem}") from problem
    compiled = compile_(model)

    def call(*args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return compiled(*args, **kwargs)

    return call
