"""Where the tests of the GPU kernels run: in the emulator, or with --gpu on a real card."""

from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import braze
from eager import assert_same

BOTH_WAVE_SIZES = ("gfx942", "gfx1100")
EACH_MATRIX_CORE = ("gfx942", "gfx1030", "gfx1100", "gfx1201", "sm_90")


@dataclass(frozen=True)
class Place:
    target: str
    device: str

    def move(self, tree):
        return tree_map_only(torch.Tensor | torch.nn.Module, lambda x: x.to(self.device), tree)

    def options(self, **more):
        return {"target": self.target, "fallback": False, "vendor_libraries": False} | more

    def compile(self, fn, dynamic=False, **options):
        """A function of CPU tensors, whatever the device."""
        compiled = braze.compile(fn, dynamic=dynamic, fullgraph=True, **self.options(**options))

        def call(*args):
            moved = self.move(args)
            result = compiled(*moved)
            for own, copy in zip(tree_leaves(args), tree_leaves(moved), strict=True):
                if (
                    isinstance(own, torch.Tensor)
                    and own is not copy
                    and not torch.equal(own, copy.cpu())
                ):
                    own.copy_(copy)
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)

        return call

    def check(self, fn, *args, dynamic=False, uses=(), **tolerances):
        """Compares with eager on the CPU. Each of `uses` must be in some kernel's schedule."""
        compiled = self.compile(fn, dynamic)
        assert_same(compiled, fn, *args, layouts=self.device == "cpu", **tolerances)
        if uses:
            schedules = "\n".join(
                k.schedule for k in self.explain(fn, *args, dynamic=dynamic).kernels
            )
            assert all(words in schedules for words in uses), schedules
        return compiled

    def explain(self, fn, *args, **settings):
        return braze.explain(fn, *self.move(args), **self.options(**settings))


def places(architectures, on_gpu):
    if on_gpu:
        return [Place("auto", "cuda")]
    return [Place(f"hip-emu:{name}", "cpu") for name in architectures]
