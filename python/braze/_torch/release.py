"""Checks PyTorch's release when it is imported, before any private name is."""

import warnings

import torch

OLDEST, NEWEST = (2, 11), (2, 16)


def check(version: str) -> None:
    release = tuple(map(int, version.split(".")[:2]))
    known = "braze works with PyTorch {}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if release < OLDEST:
        raise ImportError(f"{known}, and this is PyTorch {version}")
    if release > NEWEST:
        message = f"{known}, and has not been tested with {version}; check it with verify=True"
        warnings.warn(message, stacklevel=1)


check(torch.__version__)
