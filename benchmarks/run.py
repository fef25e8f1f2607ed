"""Times braze beside TorchInductor and eager in one run, and prints Markdown tables.

A result that differs from eager's is a failure, not a time.
"""

import argparse
import multiprocessing
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch

from chart import draw_chart
from gpu_measure import GpuRun
from gpu_workloads import GPU_SUITES
from measure import CONTENDERS, ON_GPU, latencies
from workloads import SUITES

ALL_SUITES: dict[str, Iterable[str]] = {**SUITES, **GPU_SUITES}
Times = dict[str, float]  # Seconds, by contender.
Result = TypeVar("Result")


def listing(suites: Mapping[str, Iterable[str]]) -> str:
    return "\n".join(f"{suite}: {' '.join(names)}" for suite, names in suites.items())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=listing(ALL_SUITES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names",
        nargs="*",
        help="suites or workloads (default: kernels inference, or with --gpu the gpu_ suites)",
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
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        default="float32",
        help="what the floats of a CPU's workloads are converted to",
    )
    parser.add_argument("--chart", type=Path, help="an image to draw; it needs the contender limit")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--gpu", action="store_true", help="run on an AMD or NVIDIA GPU")
    place.add_argument("--emulator", action="store_true", help="try --gpu out, at small sizes")
    parser.add_argument(
        "--jobs", type=int, default=1, help="with --gpu, cold runs at a time (default: 1)"
    )
    arguments = parser.parse_args()
    on_gpu = arguments.gpu or arguments.emulator
    arguments.names = arguments.names or (list(GPU_SUITES) if on_gpu else ["kernels", "inference"])
    if on_gpu and (others := set(arguments.contenders) - ON_GPU):
        parser.error(f"{', '.join(sorted(others))} cannot run on a GPU")
    if arguments.chart and "limit" not in arguments.contenders:
        parser.error("--chart needs limit among the contenders")
    suites = ALL_SUITES if on_gpu else SUITES
    for name in arguments.names:
        if name not in suites and not any(name in suite for suite in suites.values()):
            parser.error(f"unknown suite or workload {name!r}; choose from\n{listing(suites)}")
    return arguments


def describe_machine(on_gpu: bool = False) -> str:
    if on_gpu:
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else 'Unknown processor'}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}"
    )


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def in_fresh_process(function: Callable[..., Result], *args: object) -> Result:
    """So that no measurement inherits another's heap or compiled code."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def print_table(
    title: str, names: list[str], contenders: list[str], times_of: Callable[[str], Times]
) -> dict[str, Times]:
    """Prints each row as it is measured. Returns the times of those that gave eager's result."""
    first, *others = contenders
    print()
    print_row(title, *(f"{c} (ms)" for c in contenders), *(f"speed-up over {c}" for c in others))
    print_row("---", *["---:"] * (len(contenders) + len(others)))
    rows = []
    measured = {}
    for name in names:
        try:
            measured[name] = times = times_of(name)
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
            print_row(name, "failed")
            continue
        rows.append([times[other] / times[first] for other in others])
        cells = (
            f"{t * 1e3:.{'0f' if t > 1 else '4g'}}" for t in map(times.__getitem__, contenders)
        )
        print_row(name, *cells, *(f"{r:.2f}x" for r in rows[-1]))
    if len(rows) == len(names) and others and len(rows) > 1:
        means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
        print_row("**geometric mean**", *[""] * len(contenders), *(f"**{m:.2f}x**" for m in means))
    return measured


def print_cpu_table(title: str, names: list[str], flags: argparse.Namespace) -> dict[str, Times]:
    def times_of(name: str) -> Times:
        return in_fresh_process(
            latencies, name, flags.contenders, flags.seconds, getattr(torch, flags.dtype)
        )

    return print_table(title, names, flags.contenders, times_of)


def print_gpu_tables(title: str, names: list[str], flags: argparse.Namespace) -> dict[str, Times]:
    """The cold runs fill the caches that the timed runs then use."""
    contenders = flags.contenders

    def table(quantity: str, times_of: Callable[[str], Times]) -> dict[str, Times]:
        return print_table(f"{title}, {quantity}", names, contenders, times_of)

    with tempfile.TemporaryDirectory() as caches:
        runs = {name: GpuRun(name, flags.emulator, Path(caches, name)) for name in names}
        with ThreadPoolExecutor(flags.jobs) as pool:
            cold = {
                (name, contender): pool.submit(in_fresh_process, run.first_result, contender)
                for name, run in runs.items()
                for contender in contenders
            }
            started = table("cold", lambda name: {c: cold[name, c].result() for c in contenders})
        with ThreadPoolExecutor(1) as pool:
            timed = {
                name: pool.submit(in_fresh_process, run.times, contenders, flags.seconds)
                for name, run in runs.items()
            }
            table("device time", lambda name: timed[name].result().device)
            calls = table("whole call", lambda name: timed[name].result().call)
    return {name: times for name, times in calls.items() if name in started}


def main() -> int:
    flags = parse_arguments()
    tables = {name: list(ALL_SUITES[name]) for name in flags.names if name in ALL_SUITES}
    if singles := [name for name in flags.names if name not in ALL_SUITES]:
        tables["workload"] = singles
    machine = describe_machine(flags.gpu)
    print(
        f"Emulated at small sizes, so the times mean nothing: {machine}"
        if flags.emulator
        else machine
    )
    measure = print_gpu_tables if flags.gpu or flags.emulator else print_cpu_table
    measured: dict[str, Times] = {}
    for title, names in tables.items():
        measured |= measure(title, names, flags)
    if flags.chart and measured:
        draw_chart(measured, machine, flags.chart)
    return 0 if all(name in measured for names in tables.values() for name in names) else 1


if __name__ == "__main__":
    sys.exit(main())
