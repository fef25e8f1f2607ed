"""The `braze` command. It lives in the core, and needs no PyTorch."""

import os
import sys

from braze import _core


def main() -> int:
    return _core.run_cli([os.fsencode(argument) for argument in sys.argv[1:]])
