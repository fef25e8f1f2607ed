"""Shows how compile time and memory grow with a graph, and what dynamic lengths cost."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
import transformers
from torch import Tensor

import braze
from run import describe_machine, print_row

OP_COUNTS = (1_000, 3_000, 10_000)
LENGTHS = (2, 16, 128, 512)


def pointwise_chain(x: Tensor, weight: Tensor, ops: int) -> Tensor:
    for _ in range(ops // 4):
        x = (x * weight + 0.5).tanh().t()
    return x


def layers(x: Tensor, weight: Tensor, ops: int) -> Tensor:
    for _ in range(ops // 5):
        x = (x + (x @ weight).relu() * 0.1).softmax(-1)
    return x


def compile_cost(program: Callable[..., Tensor], ops: int) -> tuple[float, float, float]:
    """Seconds in all, seconds in the core, and the growth of peak memory in MiB."""
    x, weight = torch.randn(32, 32), torch.randn(32, 32) / 4
    braze.compile(torch.relu, cache=False)(x)  # Leaves out what is paid once in a process.
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    report = braze.explain(program, x, weight, ops, cache=False, fallback=False)
    seconds = time.perf_counter() - start
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return seconds, report.compile_seconds, grown / 1024


def print_compile_costs() -> None:
    print_row("program", "ops", "first call (s)", "in the core (s)", "peak memory added (MiB)")
    print_row("---", *["---:"] * 4)
    for program in (pointwise_chain, layers):
        for ops in OP_COUNTS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                total, core, memory = pool.submit(compile_cost, program, ops).result()
            print_row(program.__name__, str(ops), f"{total:.1f}", f"{core:.2f}", f"{memory:.0f}")


@torch.no_grad()
def print_dynamic_costs() -> None:
    model = transformers.BertModel(transformers.BertConfig()).eval()

    def for_any_length(ids: Tensor) -> Tensor:
        hidden: Tensor = model(ids)[0]
        return hidden

    dynamic = braze.compile(for_any_length, fallback=False)
    static = braze.compile(lambda ids: model(ids)[0], dynamic=False, fallback=False)
    print_row("BERT length", "static (ms)", "one dynamic compile (ms)", "ratio")
    print_row(*["---:"] * 4)
    example = torch.randint(1000, (1, 37))
    torch._dynamo.mark_dynamic(example, 1, min=2, max=512)
    dynamic(example)
    for length in LENGTHS:
        ids = torch.randint(1000, (1, length))
        static(ids)
        samples: tuple[list[float], list[float]] = ([], [])
        with torch.compiler.set_stance("fail_on_recompile"):
            for _ in range(15):
                for compiled, times in zip((static, dynamic), samples, strict=True):
                    start = time.perf_counter()
                    compiled(ids)
                    times.append(time.perf_counter() - start)
        fixed, flexible = map(statistics.median, samples)
        print_row(
            str(length), f"{fixed * 1e3:.4g}", f"{flexible * 1e3:.4g}", f"{flexible / fixed:.2f}"
        )


if __name__ == "__main__":
    print(describe_machine(), end="\n\n")
    print_compile_costs()
    print()
    print_dynamic_costs()
