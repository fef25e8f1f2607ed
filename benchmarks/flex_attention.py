"""Times FlexAttention beside Inductor's, and checks that the two agree."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from run import describe_machine, print_row

HEADS, WIDTH, WINDOW, DOCUMENTS, CAP = 8, 64, 512, 8, 30


def cases(length: int) -> dict[str, dict[str, Any]]:
    document = torch.randint(DOCUMENTS, (length,)).sort()[0]

    def masked(keeps: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> dict[str, Any]:
        mask = create_block_mask(lambda b, h, m, n: keeps(m, n), None, None, length, length, "cpu")
        return {"block_mask": mask}

    return {
        "causal": masked(lambda m, n: m >= n),
        "sliding window": masked(lambda m, n: (m >= n) & (m - n < WINDOW)),
        "document mask": masked(lambda m, n: document[m] == document[n]),
        "soft cap": {"score_mod": lambda score, b, h, m, n: CAP * torch.tanh(score / CAP)},
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    print(describe_machine())
    args = [torch.randn(1, HEADS, flags.length, WIDTH) for _ in range(3)]
    print_row("case", "braze (ms)", "inductor (ms)", "speed-up")
    print_row("---", *["---:"] * 3)
    for name, settings in cases(flags.length).items():
        torch.compiler.reset()
        calls: list[Callable[..., Any]] = [
            torch.compile(flex_attention, backend=each) for each in ("braze", "inductor")
        ]
        torch.testing.assert_close(*(call(*args, **settings) for call in calls))
        times: list[list[float]] = [[], []]
        for _ in range(flags.rounds):
            for call, samples in zip(calls, times, strict=True):
                start = time.perf_counter()
                call(*args, **settings)
                samples.append(time.perf_counter() - start)
        ours, theirs = (1e3 * statistics.median(samples) for samples in times)
        print_row(name, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
