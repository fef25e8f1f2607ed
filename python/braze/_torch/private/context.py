"""What tracing reads, and leaves behind, besides the graph and its inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch._dynamo.compiled_autograd
import torch._functorch.config
import torch.fx.experimental._config
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from braze._torch.private import active_autocasts, hint_of

# Sizes steer tuning, so a graph that was made for others this far off is made again.
_MOST_SIZE_RATIO = 16
_STEER_NO_RESULT = ("force_non_lazy_backward_lowering", "debug_dir_root")
_ATTENTION_SWITCHES = (
    "flash_sdp",
    "mem_efficient_sdp",
    "math_sdp",
    "cudnn_sdp",
    "overrideable_sdp",
)


def why_unrepeatable(module: GraphModule) -> str | None:
    """Why tracing this graph now may do more than a key can tell."""
    context = TracingContext.try_get()
    graphs = [child for child in module.modules() if isinstance(child, GraphModule)]
    reasons = {
        "Dynamo is not tracing it": context is None or context.fake_mode is None,
        "it is a part of a graph that DDP has split": context and context.fakify_first_call,
        "torch.compiler.config.force_disable_caches is on": (
            torch.compiler.config.force_disable_caches
        ),
        "compiled autograd is running": torch._dynamo.compiled_autograd.in_compiled_autograd_region,
        "a torch.func transform is active": torch._C._are_functorch_transforms_active(),
        "forward-mode AD is active": torch.autograd.forward_ad._current_level >= 0,
        "it has hooks for saved tensors": hasattr(module, "saved_tensors_hooks_pack_0"),
        "a checkpoint has a policy": any("_checkpoint_context_fn" in g.meta for g in graphs),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def settings() -> dict[str, object]:
    environment = _shape_environment()
    return process_settings() | {
        "tracing of sizes": dataclasses.astuple(environment.settings),
        "guards on sizes": sorted(str(guard.expr) for guard in environment.guards),
        "ranges of sizes": sorted(map(str, environment.var_to_range.items())),
        "typical sizes": sorted(map(str, getattr(environment, "var_to_hint_override", {}).items())),
    }


def process_settings() -> dict[str, object]:
    attention = [getattr(torch._C, f"_get_{name}_enabled")() for name in _ATTENTION_SWITCHES]
    return {
        "cache_key_tag": torch.compiler.config.cache_key_tag,
        "gradients": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "autocast": (active_autocasts(), torch.is_autocast_cache_enabled()),
        "defaults": (torch.get_default_dtype(), torch.get_default_device()),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "libraries": (torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()),
        "attention": (
            attention,
            torch._C._get_sdp_priority_order(),
            torch._C._get_math_sdp_allow_fp16_bf16_reduction(),
        ),
        "tracing": changed_settings(torch._functorch.config),
    }


def changed_settings(config: Any) -> dict[str, object]:
    """Those of one of PyTorch's config modules that are not at their defaults."""
    entries = {
        name: entry
        for name, entry in config._config.items()
        if entry.alias is None and not getattr(entry, "deprecated", False)
    }
    return {
        name: sorted(map(str, value)) if isinstance(value, set) else value
        for name, entry in entries.items()
        if (value := getattr(config, name)) != entry.default and name not in _STEER_NO_RESULT
    }


def are_far_apart(tuned: Sequence[int], sizes: Sequence[int]) -> bool:
    return any(
        max(map(abs, pair)) > _MOST_SIZE_RATIO * max(min(map(abs, pair)), 1)
        for pair in zip(tuned, sizes, strict=True)
    )


def is_static(placeholder: Node) -> bool:
    return bool(placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


@dataclasses.dataclass(frozen=True)
class SizeGuards:
    source: str | None
    hints: list[Any]


class Guards:
    """Follows the guards that tracing adds to Dynamo's, which a cached graph has to add again."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._environment = _shape_environment()
        self._sizes = [value for value in inputs if isinstance(value, torch.SymInt)]
        self._hints: list[Any] = list(map(hint_of, self._sizes))
        self._symbols = {size.node.expr for size in self._sizes}
        self._count = len(self._environment.guards)
        self._aliasing = TracingContext.get().guards_context.aotautograd_guards
        self._aliasing_count = len(self._aliasing)

    def save(self) -> SizeGuards | None:
        """Nothing if a new guard is on something other than the sizes among the inputs."""
        added = self._environment.guards[self._count :]
        if len(self._aliasing) > self._aliasing_count or not all(
            guard.expr.free_symbols <= self._symbols for guard in added
        ):
            return None
        if not self._sizes:
            return SizeGuards(None, [])
        source = self._environment.produce_guards_expression(self._sizes, guards=added)
        return SizeGuards(source, self._hints)

    def why_unfit(self, saved: SizeGuards) -> str | None:
        if saved.source and not self._evaluate(saved.source, self._hints):
            return f"its entry needs {saved.source}"
        if are_far_apart(saved.hints, self._hints):
            return f"its entry was tuned for the sizes {saved.hints}"
        return None

    def add(self, saved: SizeGuards) -> None:
        if saved.source:
            self._evaluate(saved.source, self._sizes)

    def _evaluate(self, source: str, sizes: Sequence[Any]) -> bool:
        return bool(self._environment.evaluate_guards_expression(source, sizes))


@dataclasses.dataclass(frozen=True)
class Restart:
    """Tracing has found floats that have to be constants, and has sent Dynamo back to its start."""

    floats: frozenset[str]

    @classmethod
    def asked_by(cls, signal: BaseException) -> "Restart | None":
        is_asked = isinstance(signal, TensorifyScalarRestartAnalysis)
        return cls(frozenset(TensorifyState.force_specializations)) if is_asked else None

    def is_done(self) -> bool:
        return self.floats <= TensorifyState.force_specializations

    def ask_again(self) -> NoReturn:
        for name in self.floats:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis


def _shape_environment() -> Any:
    mode: Any = TracingContext.get().fake_mode
    return mode.shape_env
