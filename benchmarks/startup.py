"""Prints the seconds to a workload's first result, with empty caches and with warm ones."""

import argparse
import os
import statistics
import tempfile
import time

from measure import compare, prepare, without_dropout
from run import in_fresh_process, print_row
from workloads import build_workload

CONTENDERS = ("braze_direct", "braze", "inductor")
STATES = ("cold", "warm")


def first_result(name: str, contender: str) -> float:
    work = build_workload(name)
    start = time.perf_counter()
    got = prepare(work, contender)[1]()
    seconds = time.perf_counter() - start
    if not without_dropout(work):
        compare(work, contender, got, prepare(work, "eager")[1]())
    return seconds


def cold_and_warm(name: str, contender: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers in TMPDIR.
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, TMPDIR=folder, BRAZE_CACHE_DIR=folder)
        return [in_fresh_process(first_result, name, contender) for _ in STATES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["add_layer_norm", "bert_base", "resnet50", "bert_train"]
    )
    columns = [f"{contender}, {state} (s)" for contender in CONTENDERS for state in STATES]
    print_row("workload", *columns)
    print_row("---", *["---:"] * len(columns))
    ratios = []
    for name in parser.parse_args().names:
        times = [seconds for contender in CONTENDERS for seconds in cold_and_warm(name, contender)]
        print_row(name, *(f"{seconds:.2f}" for seconds in times))
        ratios.append([seconds / times[k % len(STATES)] for k, seconds in enumerate(times)])
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print_row("**over braze_direct, geometric mean**", *(f"{mean:.2f}x" for mean in means))


if __name__ == "__main__":
    main()
