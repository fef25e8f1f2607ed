"""Times braze beside TorchInductor and eager in one run, and prints Markdown tables.

A result that differs from eager's is a failure, not a time.
"""

import argparse
import multiprocessing
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from chart import draw_chart
from measure import CONTENDERS, ON_GPU, latencies
from workloads import SUITES


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{suite}: {' '.join(names)}" for suite, names in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names",
        nargs="*",
        default=["kernels", "inference"],
        help="suites or workloads (default: kernels inference)",
    )
    parser.add_argument(
        "--with",
        dest="contenders",
        nargs="+",
        choices=CONTENDERS,
        default=["braze", "inductor", "eager"],
        help="the first is compared with the others (default: braze inductor eager)",
    )
    parser.add_argument("--seconds", type=float, default=5, help="time spent on each workload")
    parser.add_argument("--chart", type=Path, help="an image to draw; it needs the contender limit")
    parser.add_argument(
        "--gpu",
        dest="device",
        action="store_const",
        const="cuda",
        default="cpu",
        help="run on an AMD GPU",
    )
    arguments = parser.parse_args()
    if arguments.device != "cpu" and (others := set(arguments.contenders) - ON_GPU):
        parser.error(f"{', '.join(sorted(others))} cannot run on a GPU")
    if arguments.chart and "limit" not in arguments.contenders:
        parser.error("--chart needs limit among the contenders")
    for name in arguments.names:
        if name not in SUITES and not any(name in suite for suite in SUITES.values()):
            parser.error(f"unknown suite or workload {name!r}; choose from\n{listing}")
    return arguments


def describe_machine(device: str) -> str:
    if device != "cpu":
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else 'Unknown processor'}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}"
    )


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_table(
    title: str, names: list[str], contenders: list[str], seconds: float, device: str
) -> dict[str, dict[str, float]]:
    """Prints each row as it is measured. Returns the times of those that gave eager's result."""
    first, *others = contenders
    print()
    print_row(title, *(f"{c} (ms)" for c in contenders), *(f"speed-up over {c}" for c in others))
    print_row("---", *["---:"] * (len(contenders) + len(others)))
    rows = []
    measured = {}
    for name in names:
        try:
            # A fresh process for each, so that none inherits another's heap or compiled code.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                times = pool.submit(latencies, name, contenders, seconds, device).result()
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
            print_row(name, "failed")
            continue
        measured[name] = times
        rows.append([times[other] / times[first] for other in others])
        print_row(
            name, *(f"{times[c] * 1e3:.4g}" for c in contenders), *(f"{r:.2f}x" for r in rows[-1])
        )
    if len(rows) == len(names) and others and len(rows) > 1:
        means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
        print_row("**geometric mean**", *[""] * len(contenders), *(f"**{m:.2f}x**" for m in means))
    return measured


def main() -> int:
    arguments = parse_arguments()
    tables = {name: list(SUITES[name]) for name in arguments.names if name in SUITES}
    if singles := [name for name in arguments.names if name not in SUITES]:
        tables["workload"] = singles
    print(describe_machine(arguments.device))
    measured: dict[str, dict[str, float]] = {}
    for title, names in tables.items():
        measured |= print_table(
            title, names, arguments.contenders, arguments.seconds, arguments.device
        )
    if arguments.chart and measured:
        draw_chart(measured, describe_machine(arguments.device), arguments.chart)
    return 0 if all(name in measured for names in tables.values() for name in names) else 1


if __name__ == "__main__":
    sys.exit(main())
