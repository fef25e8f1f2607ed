"""What tracing reads, and leaves behind, besides the graph and its inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch._dynamo.compiled_autograd
import torch._functorch.config
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from braze._torch.private import active_autocasts, hint_of

# Sizes steer tuning, so a graph that was made for others this far off is made again.
_MOST_SIZE_RATIO = 16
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
    attention = [getattr(torch._C, f"_get_{name}_enabled")() for name in _ATTENTION_SWITCHES]
    environment = _shape_environment()
    tracing = torch._functorch.config
    return {
        "pytorch": f"{torch.__version__} {torch.version.git_version}",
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
        "tracing": {
            name: value
            for name, value in tracing.get_config_copy().items()
            if value != tracing._config[name].default  # type: ignore[attr-defined]
        },
        "tracing of sizes": dataclasses.astuple(environment.settings),
        "guards on sizes": sorted(str(guard.expr) for guard in environment.guards),
        "ranges of sizes": sorted(map(str, environment.var_to_range.items())),
    }


def is_static(placeholder: Node) -> bool:
    return bool(placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


@dataclasses.dataclass(frozen=True)
class SavedGuards:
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

    def save(self) -> SavedGuards | None:
        """Nothing if a new guard is on something other than the sizes among the inputs."""
        added = self._environment.guards[self._count :]
        if len(self._aliasing) > self._aliasing_count or not all(
            guard.expr.free_symbols <= self._symbols for guard in added
        ):
            return None
        if not self._sizes:
            return SavedGuards(None, [])
        source = self._environment.produce_guards_expression(self._sizes, guards=added)
        return SavedGuards(source, self._hints)

    def why_unfit(self, saved: SavedGuards) -> str | None:
        if saved.source and not self._evaluate(saved.source, self._hints):
            return f"its entry needs {saved.source}"
        for pair in zip(saved.hints, self._hints, strict=True):
            if max(map(abs, pair)) > _MOST_SIZE_RATIO * max(min(map(abs, pair)), 1):
                return f"its entry was tuned for the sizes {saved.hints}"
        return None

    def add(self, saved: SavedGuards) -> None:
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
