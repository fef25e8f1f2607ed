"""What AOTAutograd puts around compiled graphs, as data that can be pickled and applied again."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo
from torch._functorch._aot_autograd import aot_autograd_result, graph_compile, schemas
from torch.fx.experimental._backward_state import BackwardState

from braze._torch.private import boxed, overrides, releases

# AOTAutograd calls one of these with all that its own cache would keep.
_HOOKS = ("_cache_inference_info", "_cache_autograd_info")
_NEEDED = {"aot_config", "fw_metadata", "maybe_subclass_meta", "wrappers"}
_NEEDED_FOR_TRAINING = {
    "bw_module",
    "flat_args",
    "num_fw_outs_saved_for_bw",
    "num_symints_saved_for_bw",
    "_indices_of_inps_to_detach",
}
_KNOWN = {
    *("RuntimeWrapper", "AOTDedupeWrapper", "AOTSyntheticBaseWrapper", "DebugAssertWrapper"),
    *("AOTDispatchSubclassWrapper", "EffectTokensWrapper"),
    *("FunctionalizedRngRuntimeWrapper", "FakifiedOutWrapper"),
}


def are_all_known() -> bool:
    """If not, none may be skipped, and no entry of the cache can stand for them."""
    bases = (schemas.CompilerWrapper, schemas.InductorWrapper)
    return all(kind.__name__ in _KNOWN for base in bases for kind in base.__subclasses__())


@dataclasses.dataclass
class _Loaded:
    """A compiled graph in the shape of a part of AOTAutograd's entries."""

    function: Callable[..., Any]
    num_symints_saved_for_bw_: int = 0
    backward_state_indices: tuple[int, ...] = ()

    def load(self, _inputs: object) -> Callable[..., Any]:
        return self.function

    def post_compile(self, function: Callable[..., Any], _config: object) -> Callable[..., Any]:
        return function


@dataclasses.dataclass
class Wrappers:
    fields: dict[str, Any]  # Of AOTAutograd's entry. Without any, there is no wrapper.
    saved_sizes: int = 0
    backward_module: Any = None  # Compiled autograd traces through it.

    @property
    def needs_backward(self) -> bool:
        return self.backward_module is not None

    def for_pickling(self) -> "Wrappers":
        """Strips the backward module of its fake tensors, so that must have been compiled."""
        if not self.needs_backward:
            return self
        saved = aot_autograd_result.serialize_graph_module(self.backward_module)
        return dataclasses.replace(self, backward_module=saved)

    def around(
        self, forward: Callable[..., Any], backward: Callable[..., Any] | None
    ) -> Callable[..., Any]:
        function = self._apply(forward, backward) if self.fields else forward
        return lambda *arguments: function(list(arguments))

    def _apply(
        self, forward: Callable[..., Any], backward: Callable[..., Any] | None
    ) -> Callable[..., Any]:
        kind: Any = aot_autograd_result.GenericAOTAutogradResult
        fields = dict.fromkeys(field.name for field in dataclasses.fields(kind)) | self.fields
        fields["compiled_fw"] = _Loaded(boxed(forward))
        if backward is not None:
            untraced = torch._dynamo.disable(boxed(backward))
            fields["compiled_bw"] = _Loaded(untraced, self.saved_sizes)
            fields["serialized_bw_module"] = self.backward_module
        function: Callable[..., Any] = kind(**fields).wrap_post_compile(
            [], fields["sanitized_aot_config"], {}
        )
        return function


NONE = Wrappers({})


@contextlib.contextmanager
def recorded() -> Iterator[list[Wrappers]]:
    """Yields a list that gets the wrappers of each graph that AOTAutograd finishes meanwhile."""
    found: list[Wrappers] = []

    def listen(hook: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = hook(*args, **kwargs)
        given = inspect.signature(hook).bind(*args, **kwargs).arguments
        if wrappers := _from_arguments(given, trains=hook.__name__ == _HOOKS[1]):
            found.append(wrappers)
        return result

    with overrides.in_module(graph_compile, dict.fromkeys(_HOOKS, listen)):
        yield found


def _from_arguments(given: dict[str, Any], trains: bool) -> Wrappers | None:
    if not given.keys() >= (_NEEDED | _NEEDED_FOR_TRAINING if trains else _NEEDED):
        return None
    config = releases.cacheable(given["aot_config"])
    fields = {
        "sanitized_aot_config": dataclasses.replace(config, aot_autograd_arg_pos_to_source=None),
        "runtime_metadata": given["fw_metadata"],
        "dispatch_wrappers": given["wrappers"],
        "maybe_subclass_meta": given["maybe_subclass_meta"],
        "num_fw_outs_saved_for_bw": given.get("num_fw_outs_saved_for_bw"),
        "indices_of_inps_to_detach": given.get("_indices_of_inps_to_detach", []),
    }
    if not trains:
        return Wrappers(fields)
    if any(isinstance(value, BackwardState) for value in given["flat_args"]):
        return None
    return Wrappers(fields, given["num_symints_saved_for_bw"], given["bw_module"])
