"""Times each entry of PyTorch's OpInfo that braze compiles beside eager, at a realistic size.

OpInfo's samples are tiny. Here every axis of one grows by the same factor, so that its tensors
still fit together, until it has a million elements or takes eager a few milliseconds. An entry is
left out if eager refuses all its grown samples, or only makes a view. The tests check the results.
"""

import argparse
import functools
import itertools
import re
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves, tree_map_only

import braze
from run import describe_machine, print_row

MOST_ELEMENTS = 1 << 20
MOST_SECONDS = 2e-3
LEAST_SECONDS = 1e-4  # Below this, the cost of calling through torch.compile hides the op's.
SAMPLES_TRIED = 8

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def grown(x: torch.Tensor, factor: int) -> torch.Tensor:
    """Floats stay within the sample's range, and so in the op's domain. Indices are repeated."""
    large = x.repeat([factor if size > 1 else 1 for size in x.shape]) if x.numel() > 1 else x
    if large is not x and x.is_floating_point() and x.isfinite().all():
        large.uniform_(float(x.min()), float(x.max()))
    return large


def seconds_of(op: Callable[..., Any], arguments: Arguments) -> float:
    start = time.perf_counter()
    op(*arguments[0], **arguments[1])
    return time.perf_counter() - start


def realistic(op: Callable[..., Any], sample: Arguments) -> Arguments | None:
    rank = max((sum(size > 1 for size in x.shape) for x in tensors_in(sample)), default=0)
    arguments, seconds = sample, 0.0
    for doublings in range(1, 20 if rank else 0):
        factor = max(round(2 ** (doublings / rank)), 1)
        larger = tree_map_only(torch.Tensor, functools.partial(grown, factor=factor), sample)
        touched = tensors_in((larger, op(*larger[0], **larger[1])))
        if seconds > MOST_SECONDS or max(x.numel() for x in touched) > MOST_ELEMENTS:
            break
        arguments, seconds = larger, seconds_of(op, larger)
    return arguments if seconds >= LEAST_SECONDS else None


def first_realistic(entry: Any, dtype: torch.dtype) -> Arguments | None:
    samples = itertools.islice(entry.sample_inputs("cpu", dtype), 4 * SAMPLES_TRIED)
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
    calls.sort(key=lambda call: -sum(x.numel() for x in tensors_in(call)))
    for call in calls[:SAMPLES_TRIED]:
        try:
            return realistic(entry.op, call)
        except Exception:
            continue  # An argument holds a shape, which has not grown.
    return None


def times_of(entry: Any, dtype: torch.dtype, rounds: int) -> list[float] | None:
    """braze's, eager's, and that of eager's kernels when they are called through Dynamo."""
    if (arguments := first_realistic(entry, dtype)) is None:
        return None
    op = entry.op
    torch.compiler.reset()
    compiled = braze.compile(
        lambda *args, **kwargs: op(*args, **kwargs), fullgraph=True, dynamic=False, fallback=False
    )
    traced = torch.compile(lambda *args, **kwargs: op(*args, **kwargs), backend="eager")
    try:
        seconds_of(compiled, arguments)
    except Exception:
        return None
    turns = [[seconds_of(f, arguments) for f in (compiled, op, traced)] for _ in range(rounds)]
    return list(map(statistics.median, zip(*turns, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the entries' names")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", "bfloat16"])
    parser.add_argument("--below", type=float, default=0.8, help="list entries slower than this")
    parser.add_argument("--rounds", type=int, default=15)
    flags = parser.parse_args()
    dtype = getattr(torch, flags.dtype)
    warnings.simplefilter("ignore")
    # Dynamo cannot trace the wrapper that seeds the random ops.
    vars(database)["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
    print(describe_machine(), end="\n\n")
    peers = ["eager", "eager through Dynamo"]
    print_row("entry", "braze (ms)", *(f"speed-up over {peer}" for peer in peers))
    print_row("---", *["---:"] * 3)
    rows = []
    for entry in database.op_db:
        is_chosen = re.search(flags.pattern, entry.full_name) and entry.supports_dtype(dtype, "cpu")
        if is_chosen and (times := times_of(entry, dtype, flags.rounds)):
            rows.append([seconds / times[0] for seconds in times[1:]])
            if max(rows[-1]) < flags.below:
                print_row(
                    entry.full_name, f"{times[0] * 1e3:.3f}", *(f"{r:.2f}x" for r in rows[-1])
                )
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print_row(f"**geometric mean of {len(rows)}**", "", *(f"**{mean:.2f}x**" for mean in means))


if __name__ == "__main__":
    main()
