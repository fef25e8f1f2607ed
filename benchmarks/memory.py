"""Prints how much memory one call needs under braze and its peers, as a Markdown table."""

import argparse
import ctypes
import os
import re
from pathlib import Path

import braze
from measure import prepare
from run import in_fresh_process, print_row
from workloads import SUITES, build_workload

CONTENDERS = ("braze", "inductor", "eager")


def status_mib(field: str) -> float:
    found = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[0]) / 1024


def peak_mib(name: str, contender: str) -> float:
    """What a call adds to the resident memory, once all that earlier calls kept is released."""
    module, step = prepare(build_workload(name), contender)
    step()
    step()
    module.zero_grad()
    braze.release_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_mib("VmRSS")
    step()
    return status_mib("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[*SUITES["inference"], "long_attention", *SUITES["training"]]
    )
    names = parser.parse_args().names
    # MKL would keep its buffers between calls, where they are not counted.
    os.environ["MKL_DISABLE_FAST_MM"] = "1"
    print_row("workload", *(f"{contender} (MiB)" for contender in CONTENDERS))
    print_row("---", *["---:"] * len(CONTENDERS))
    for name in names:
        print_row(name, *(f"{in_fresh_process(peak_mib, name, c):.1f}" for c in CONTENDERS))


if __name__ == "__main__":
    main()
