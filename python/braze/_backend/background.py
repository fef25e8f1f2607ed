"""Compiles frames in a forked process, which leaves them in the cache.

A thread would not do: tracing patches `nn.Module` and rewinds the random generators for the whole
process, which calls that run meanwhile would see.
"""

import atexit
import contextlib
import gc
import os
import signal
import warnings
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import torch

from braze._torch.private import frames

_MOST_SECONDS = 1800  # A lock that another thread held at the fork is never released.


class _Child(NamedTuple):
    pid: int
    parent: int
    key: str


class Background:
    """Dynamo's lock guards it. One frame compiles at a time."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._tries_left: dict[str, int] = {}  # By the key of a call.
        atexit.register(self._stop)

    def is_busy(self) -> bool:
        if (child := self._child) is None:
            return False
        with contextlib.suppress(ChildProcessError):  # The program may reap all children itself.
            pid, status = os.waitpid(child.pid, os.WNOHANG)
            if pid == 0:
                return True
            if status != 0:
                self._tries_left[child.key] = 0
        self._child = None
        return False

    def start(self, key: str, compile_and_save: Callable[[], bool]) -> bool:
        """False if the caller has to compile it. `compile_and_save` says whether it has saved."""
        left = self._tries_left.get(key, frames.recompile_limit())
        if left == 0 or torch.cuda.is_initialized():  # CUDA does not survive a fork.
            return False
        self._tries_left[key] = left - 1
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()
        except OSError:
            return False
        if pid == 0:
            _work(compile_and_save)
        self._child = _Child(pid, os.getpid(), key)
        return True

    def _stop(self) -> None:
        if self._child is not None and self._child.parent == os.getpid() and self.is_busy():
            os.kill(self._child.pid, signal.SIGKILL)


def _work(compile_and_save: Callable[[], bool]) -> NoReturn:
    status = 1
    try:
        gc.freeze()  # The finalizers of the parent's objects are not for this process to run.
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)) or number == signal.SIGALRM:
                signal.signal(number, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        # A peer would otherwise not see a connection close until this process ends.
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in os.listdir("/proc/self/fd"):
            os.dup2(null, int(descriptor))
        torch.set_num_threads(1)  # OpenMP's other threads are gone.
        status = 0 if compile_and_save() else 1
    finally:
        os._exit(status)


BACKGROUND = Background()
