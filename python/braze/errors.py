"""The exceptions and warnings that are braze's own."""

from pathlib import Path


class UnsupportedError(NotImplementedError):
    """braze cannot compile something, and it cannot or may not run in PyTorch."""


class FallbackWarning(UserWarning):
    """A whole graph runs in PyTorch, because braze could not compile it."""


class VerificationError(RuntimeError):
    """With `verify=True`, a result differed from eager's."""

    def __init__(self, message: str, reproducer: Path | None = None) -> None:
        super().__init__(message)
        self.reproducer = reproducer
