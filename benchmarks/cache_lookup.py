"""Prints the time of a hit, a miss and a write as the cache grows."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable

from braze import _core
from braze.options import parse_options
from run import print_row

SIZES = (1_000, 10_000, 100_000)
SAMPLES = 900


def median_microseconds(action: Callable[[int], object], numbers: Iterable[int]) -> str:
    times = []
    for number in numbers:
        start = time.perf_counter()
        action(number)
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1e6:.0f}"


def main() -> None:
    print_row("entries", "hit (µs)", "miss (µs)", "write (µs)")
    print_row(*["---:"] * 4)
    with tempfile.TemporaryDirectory() as folder:
        options = parse_options({"cache_dir": folder})

        def look_up(number: int) -> bytes | None:
            return _core.GraphEntry("graph", "", {"number": str(number)}, options).load()

        def write(number: int) -> None:
            _core.GraphEntry("graph", "", {"number": str(number)}, options).save(bytes(3000), 0, {})

        for start, size in zip((0, *SIZES), SIZES, strict=False):
            for number in range(start, size - SAMPLES):
                write(number)
            writing = median_microseconds(write, range(size - SAMPLES, size))
            present = random.sample(range(size), SAMPLES)
            hit = median_microseconds(look_up, present)
            assert all(map(look_up, present))
            print_row(f"{size:,}", hit, median_microseconds(look_up, range(-SAMPLES, 0)), writing)


if __name__ == "__main__":
    main()
