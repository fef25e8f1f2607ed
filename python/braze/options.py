"""Hands options to the core's table as text."""

import os
from collections.abc import Mapping

from braze import _core

# The modes of torch.compile, with the options that each stands for.
MODES: dict[str, dict[str, object]] = {
    "default": {},
    "lite": {},
    "reduce-overhead": {"replay": True},
    "max-autotune": {"autotune": True, "replay": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
}


def parse_options(options: Mapping[str, object], mode: str | None = None) -> _core.Options:
    if mode is not None and mode not in MODES:
        raise ValueError(f"unknown mode {mode!r}; the modes are {', '.join(MODES)}")
    return _core.parse_options(encode_options(options, MODES[mode or "default"]))


def encode_options(
    options: Mapping[str, object], defaults: Mapping[str, object] | None = None
) -> dict[str, bytes]:
    given = {str(key): value for key, value in options.items() if value is not None}
    return {key: _encode(value) for key, value in {**(defaults or {}), **given}.items()}


def _encode(value: object) -> bytes:
    if isinstance(value, list | tuple | set | frozenset):
        return b",".join(sorted(map(_encode, value)))
    return os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))
