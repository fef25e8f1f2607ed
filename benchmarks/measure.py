"""Checks and times one workload under several contenders, in this process."""

import copy
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config
from torch.utils._pytree import tree_leaves

import braze
from references import REFERENCES
from runtimes import RUNTIMES
from workloads import Workload, build_workload

Step = Callable[[], Any]

# The arguments of torch.compile.
COMPILERS: dict[str, dict[str, Any]] = {
    "braze": {"backend": "braze", "options": {"fallback": False}},
    "braze_frozen": {"backend": "braze", "options": {"fallback": False, "freeze": True}},
    "braze_tuned": {"backend": "braze", "options": {"fallback": False, "autotune": True}},
    "braze_own": {"backend": "braze", "options": {"fallback": False, "vendor_libraries": False}},
    "inductor": {"backend": "inductor"},
    "inductor_frozen": {"backend": "inductor", "options": {"freezing": True}},
    "inductor_tuned": {
        "backend": "inductor",
        "options": {"freezing": True, "max_autotune": True, "cpp_wrapper": True},
    },
    "zentorch": {"backend": "zentorch"},
    "aot_eager": {"backend": "aot_eager"},
}
# These go through braze.compile.
DIRECT = {"braze_direct": "braze", "braze_direct_frozen": "braze_frozen"}
CONTENDERS = [*COMPILERS, *DIRECT, "eager", "braze_exported", *RUNTIMES, *REFERENCES]
ON_GPU = {
    "braze",
    "braze_direct",
    "braze_tuned",
    "braze_own",
    "inductor",
    "inductor_frozen",
    "eager",
}
# These need not see a write through `.data`.
FROZEN = {
    "braze_frozen",
    "braze_direct_frozen",
    "braze_exported",
    "inductor_frozen",
    "inductor_tuned",
    "zentorch",
    *RUNTIMES,
}

SAMPLE_SECONDS = 0.03
MIN_SAMPLES = 7
LEAST_COSINE = 0.95
# Runtimes with threads of their own keep them spinning for a while after a call.
SETTLING_SECONDS = 0.25


class WrongResult(Exception):
    pass


def prepare(work: Workload, contender: str) -> tuple[torch.nn.Module, Step]:
    """The contender's own copy of the module, and a function that makes one call."""
    module = copy.deepcopy(work.module).train(work.train)
    if contender in REFERENCES:
        return module, REFERENCES[contender](work, prepare(work, "eager")[1])
    if contender in RUNTIMES:
        return module, RUNTIMES[contender](module, work.args)
    if contender == "zentorch":
        importlib.import_module("zentorch")  # Importing it registers the backend.
    fn: Callable[..., Any] = module
    if contender in COMPILERS:
        fn = torch.compile(module, fullgraph=True, **COMPILERS[contender])
    if contender in DIRECT:
        fn = braze.compile(module, fullgraph=True, **COMPILERS[DIRECT[contender]]["options"])
    if contender == "braze_exported":
        with tempfile.NamedTemporaryFile() as file:
            braze.export(module, work.args, file.name)
            fn = braze.load(file.name)

    def infer() -> Any:
        with torch.no_grad():
            return fn(*work.args)

    def train() -> Any:
        module.zero_grad()
        loss = fn(*work.args)
        loss.backward()
        return loss.detach(), [p.grad for p in module.parameters() if p.grad is not None]

    return module, train if work.train else infer


def compare(work: Workload, contender: str, got: Any, want: Any) -> None:
    pairs = list(zip(tree_leaves(got), tree_leaves(want), strict=True))
    if pairs[0][1].dtype in (torch.bfloat16, torch.float16):
        # Rounding adds up through a deep model, so only the direction can be judged.
        ours, eager = (
            torch.cat([t.double().flatten() for t in side]) for side in zip(*pairs, strict=True)
        )
        if not (cosine := torch.cosine_similarity(ours, eager, 0)) >= LEAST_COSINE:
            raise WrongResult(f"{contender} has a cosine of {cosine:.3f} to eager")
        return
    # Some gradients are zero but for rounding: judge those against the largest one.
    floor = 1e-4 * max(b.abs().max() for _, b in pairs[1:]) if work.train else 0
    for a, b in pairs:
        if a.shape != b.shape or a.dtype != b.dtype:
            raise WrongResult(f"{contender} gives {a.dtype} {a.shape}, eager {b.dtype} {b.shape}")
        error = (a - b).abs().max() / max(b.abs().max(), floor)
        if not error <= work.tolerance:
            raise WrongResult(f"{contender} differs from eager by {error:.2g}")


def check(work: Workload, contender: str, module: torch.nn.Module, step: Step) -> None:
    """Eager's answer, also once inputs and weights change, with the first answer intact."""
    eager_module, eager = prepare(work, "eager")
    # Dynamo reads Inductor's global switch to decide whether parameters stay in the graph.
    freezing = contender in ("inductor_frozen", "inductor_tuned", "zentorch")
    with torch._inductor.config.patch(freezing=freezing):
        first = step(), eager()
    for argument in work.args:
        argument.copy_(argument.roll(1, -1))
    if contender not in FROZEN:
        for weight in (*module.parameters(), *eager_module.parameters()):
            weight.data.mul_(0.99)
    for got, want in ((step(), eager()), first):
        compare(work, contender, got, want)


def without_dropout(work: Workload) -> Workload | None:
    """The same workload with dropout off, if it has any: random streams may differ from eager's."""
    if not work.train:
        return None
    quiet = copy.deepcopy(work)
    layers = [m for m in quiet.module.modules() if isinstance(m, torch.nn.Dropout) and m.p]
    for layer in layers:
        layer.p = 0.0
    return quiet if layers else None


def checked_step(work: Workload, contender: str) -> Step:
    module, step = prepare(work, contender)
    if contender in REFERENCES:
        step()
    elif quiet := without_dropout(work):
        check(quiet, contender, *prepare(quiet, contender))
        if step()[0] == step()[0]:
            raise WrongResult(f"{contender} gives the same loss twice despite dropout")
    else:
        check(work, contender, module, step)
    return step


def time_when_idle() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_per_call(step: Step, calls: int, settling: float = 0) -> float:
    settled = time.perf_counter() + settling
    step()  # The previous contender's data is still in the processor's caches.
    while time.perf_counter() < settled:
        step()
    start = time_when_idle()
    for _ in range(calls):
        step()
    return (time_when_idle() - start) / calls


def latencies(
    name: str, contenders: list[str], seconds: float, dtype: torch.dtype = torch.float32
) -> dict[str, float]:
    work = build_workload(name).to("cpu", dtype)
    return in_turns({contender: checked_step(work, contender) for contender in contenders}, seconds)


def in_turns(steps: dict[str, Step], seconds: float) -> dict[str, float]:
    """Median seconds per call. Contenders take turns, so a machine's drift affects all alike."""
    calls = {c: max(1, int(SAMPLE_SECONDS / seconds_per_call(s, 2))) for c, s in steps.items()}
    samples: dict[str, list[float]] = {contender: [] for contender in steps}
    settling = SETTLING_SECONDS if any(name.startswith(tuple(RUNTIMES)) for name in steps) else 0
    deadline = time.perf_counter() + seconds
    with torch.compiler.set_stance("fail_on_recompile"):
        while time.perf_counter() < deadline or min(map(len, samples.values())) < MIN_SAMPLES:
            for contender, step in steps.items():
                samples[contender].append(seconds_per_call(step, calls[contender], settling))
    return {contender: statistics.median(times) for contender, times in samples.items()}
