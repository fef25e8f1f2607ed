"""The `braze` command. It lives in the core, and needs no PyTorch."""

import os
import signal
import sys

from braze import _core


def main() -> int:
    # The core would not return to Python for either.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _core.run_cli([os.fsencode(argument) for argument in sys.argv[1:]], _host_facts)


def _host_facts() -> dict[str, str]:
    from importlib import metadata

    try:
        pytorch = metadata.version("torch")
    except metadata.PackageNotFoundError:
        pytorch = "none"
    return {"python": sys.version.split()[0], "pytorch": pytorch}
