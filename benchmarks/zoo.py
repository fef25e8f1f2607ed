"""Compiles each model of the zoo, and prints its graphs, fallbacks, error and speed-ups.

The error is the norm of the difference from eager's results and gradients, over their own norm.
It may be ten times what eager shows when the last bit of each weight changes, or else 1e-5.
"""

import argparse
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import braze
from measure import WrongResult, in_turns
from run import describe_machine, in_fresh_process, print_row
from zoo_models import ONLY_INFERENCE, ZOO, ZooModel

Step = Callable[[], list[Tensor]]
COMPILERS: dict[str, Callable[[Any], Any]] = {
    "braze": braze.compile,
    "inductor": torch.compile,
    "eager": lambda module: module,
}
LEAST_TOLERANCE = 1e-5
NOISE_MARGIN = 10


def build(name: str, trains: bool) -> ZooModel:
    torch.manual_seed(0)
    model = ZOO[name](trains)
    for layer in model.module.train(trains).modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0  # braze's random streams are its own.
    return model


def prepare(model: ZooModel, trains: bool, compiler: Callable[[Any], Any]) -> Step:
    module = copy.deepcopy(model.module)
    for name in model.parts:
        module.set_submodule(name, compiler(module.get_submodule(name)))
    run = module if model.parts else compiler(module)

    def step() -> list[Tensor]:
        with torch.set_grad_enabled(trains):
            results = tree_leaves(model.call(run))
        if not trains:
            return results
        module.zero_grad()
        torch.stack([result.sin().mean() for result in results]).sum().backward()
        return results + [weight.grad for weight in module.parameters() if weight.grad is not None]

    return step


def with_noise(module: nn.Module) -> nn.Module:
    for weight in module.parameters():
        weight.data.mul_(1 + torch.randint_like(weight, -1, 2) * torch.finfo().eps)
    return module


@torch.no_grad()
def distance(got: list[Tensor], want: list[Tensor]) -> float:
    """The larger of that of the first result and that of all, in which gradients may be small."""
    if [x.shape for x in got] != [x.shape for x in want]:
        raise WrongResult("the shapes differ from eager's")
    gaps = torch.stack([(a - b).double().norm() for a, b in zip(got, want, strict=True)])
    norms = torch.stack([x.double().norm() for x in want])
    return float(max(gaps[0] / norms[0], (gaps[1:].norm() / norms[1:].norm()).nan_to_num()))


def measure(name: str, trains: bool, seconds: float) -> list[str]:
    model = build(name, trains)
    steps = {key: prepare(model, trains, compiler) for key, compiler in COMPILERS.items()}
    want = steps["eager"]()
    error = distance(steps["braze"](), want)
    noise = distance(prepare(model, trains, with_noise)(), want)
    if not error <= max(LEAST_TOLERANCE, NOISE_MARGIN * noise):
        raise WrongResult(f"it differs from eager by {error:.2g}, and eager's noise is {noise:.2g}")
    counts = braze.stats()
    for step in [*steps.values()] * 2:
        step()
    times = in_turns(steps, seconds)
    return [
        str(counts["graphs_compiled"]),
        str(counts["fallbacks"]),
        f"{error:.0e}",
        f"{times['braze'] * 1e3:.{'0f' if times['braze'] > 0.1 else '3g'}}",
        *(f"{times[other] / times['braze']:.2f}x" for other in ("eager", "inductor")),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=ZOO)
    parser.add_argument("--only", choices=["inference", "training"])
    parser.add_argument("--seconds", type=float, default=3, help="time spent on each row")
    arguments = parser.parse_args()
    print(describe_machine())
    columns = ["graphs", "fallbacks", "error", "braze (ms)", "over eager", "over Inductor"]
    failures = 0
    for mode in [arguments.only] if arguments.only else ["inference", "training"]:
        print()
        print_row(mode, *columns)
        print_row("---", *["---:"] * len(columns))
        row = functools.partial(measure, trains=mode == "training", seconds=arguments.seconds)
        for name in arguments.models or ZOO:
            if mode == "training" and name in ONLY_INFERENCE:
                continue
            try:
                print_row(name, *in_fresh_process(row, name))
            except Exception as error:
                print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
                print_row(name, "failed")
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
