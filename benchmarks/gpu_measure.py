"""Checks and times one workload on a GPU, or tries that out in the emulator."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils._pytree import tree_leaves

from gpu_workloads import GPU_WORKLOADS
from measure import Step, WrongResult, checked_step, in_turns, prepare, time_when_idle
from workloads import Workload, build_workload

PROFILED_CALLS = 5
CACHE_VARIABLES = (
    "BRAZE_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
)


class Reference:
    """Eager in float32. A result may be three times as far from it as eager is in its own dtype."""

    def __init__(self, in_float32: Workload, work: Workload) -> None:
        self._trains = work.train
        self._truth = self._vectors(prepare(in_float32, "eager")[1]())
        eager = prepare(work, "eager")[1]()
        self._kinds = [(x.shape, x.dtype) for x in tree_leaves(eager)]
        self._allowed = [3 * error + 1e-4 for error in self._errors(eager)]

    def check(self, contender: str, result: Any) -> None:
        if [(x.shape, x.dtype) for x in tree_leaves(result)] != self._kinds:
            raise WrongResult(f"{contender} gives other shapes or dtypes than eager")
        for error, allowed in zip(self._errors(result), self._allowed, strict=True):
            if not error <= allowed:
                raise WrongResult(f"{contender} is off by {error:.2g}; {allowed:.2g} is allowed")

    def _vectors(self, result: Any) -> list[torch.Tensor]:
        """A training step is one vector, as some gradients are zero but for rounding."""
        vectors = [x.float().flatten() for x in tree_leaves(result)]
        return [torch.cat(vectors)] if self._trains else vectors

    def _errors(self, result: Any) -> list[float]:
        pairs = zip(self._vectors(result), self._truth, strict=True)
        return [float((got.to(truth) - truth).norm() / truth.norm()) for got, truth in pairs]


class GpuTimes(NamedTuple):
    """Seconds for one call, by contender."""

    device: dict[str, float]
    call: dict[str, float]


@dataclass(frozen=True)
class GpuRun:
    """Each method is for a process of its own."""

    name: str
    emulated: bool
    caches: Path

    def first_result(self, contender: str) -> float:
        work, _ = self._start()
        step = prepare(work, contender)[1]
        start = time_when_idle()
        step()
        return time_when_idle() - start

    def times(self, contenders: list[str], seconds: float) -> GpuTimes:
        work, in_float32 = self._start()
        if in_float32 is None:
            steps = {contender: checked_step(work, contender) for contender in contenders}
        else:
            reference = Reference(in_float32, work)
            steps = {contender: prepare(work, contender)[1] for contender in contenders}
            for contender, step in steps.items():
                reference.check(contender, step())
        # The profiler comes last, as launches stay slower once it has run.
        calls = in_turns(steps, seconds)
        return GpuTimes({c: self._device_seconds(step) for c, step in steps.items()}, calls)

    def _start(self) -> tuple[Workload, Workload | None]:
        """The workload, and for one of the GPU's suites, the same in float32."""
        os.environ.update({name: str(self.caches / name) for name in CACHE_VARIABLES})
        os.environ["BRAZE_TARGET"] = "hip-emu" if self.emulated else "auto"
        torch.backends.cudnn.allow_tf32 = False
        device = "cpu" if self.emulated else "cuda"
        if found := GPU_WORKLOADS.get(self.name):
            in_float32 = found.in_float32(device, small=self.emulated)
            return in_float32.to(device, found.dtype), in_float32
        return build_workload(self.name).to(device), None

    def _device_seconds(self, step: Step) -> float:
        activity = ProfilerActivity.CPU if self.emulated else ProfilerActivity.CUDA
        with profile(activities=[activity]) as profiler:
            for _ in range(PROFILED_CALLS):
                step()
            time_when_idle()
        microseconds = sum(
            event.self_cpu_time_total if self.emulated else event.device_time_total
            for event in profiler.events()
            if event.device_type.name == activity.name
        )
        if not microseconds:
            raise RuntimeError("the profiler saw no kernel")
        return float(microseconds) / 1e6 / PROFILED_CALLS
