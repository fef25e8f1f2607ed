"""Runs programs in fresh processes."""

import json
import os
import subprocess
import sys


def run(*command, timeout=600, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done


def run_python(program, **variables):
    """The JSON value on the last line that `program` prints."""
    return json.loads(run(sys.executable, "-c", program, **variables).stdout.splitlines()[-1])
