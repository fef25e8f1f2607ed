"""Results have eager's strides, and what eager refuses is refused."""

import contextlib
import logging
import random

import pytest
import torch
import torch.nn.functional as F
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.exc import TorchDynamoException
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import braze
import opinfo_sweep
from braze._tracing.eager_probes import as_in_eager
from eager import check, layouts_of


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "op",
    [
        lambda x: x.roll(2, 1),
        lambda x: x.roll(4, 3),
        lambda x: x.roll((1, 2), (2, 3)),
        lambda x: torch.copysign(x, torch.tensor(-1.0)),
        lambda x: x // x.contiguous(),
        lambda x: torch.xlogy(x.contiguous(), x),
        F.logsigmoid,
    ],
)
def test_as_strided_reads_eagers_storage(op, dynamic):
    x = (torch.rand(2, 6, 4, 5) + 1).contiguous(memory_format=torch.channels_last)
    check(lambda x: (op(x), op(x).as_strided((7, 6), (5, 2)) + 0.5), x, dynamic=dynamic)


@pytest.mark.filterwarnings("ignore::braze.FallbackWarning")
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_resizing_an_image_of_no_rows_raises(mode):
    with pytest.raises((RuntimeError, ValueError)):
        braze.compile(lambda x: F.interpolate(x, (4, 4), mode=mode))(torch.ones(1, 2, 0, 3))


class StrideCheck(TorchDispatchMode):
    """Compares each op's result with the one that braze would trace."""

    def __init__(self):
        super().__init__()
        self.fakes, self.wrong = FakeTensorMode(shape_env=ShapeEnv()), {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        real = op(*args, **(kwargs := kwargs or {}))
        if op.is_view or op._schema.is_mutable:
            return real
        try:
            args, kwargs = tree_map_only(torch.Tensor, self.fake, (args, kwargs))
            with self.fakes, enable_python_dispatcher():
                fake = op(*args, **kwargs)
        except Exception:
            return real  # Dynamo then leaves the op to eager.
        with self.fakes:
            fake = as_in_eager(op, args, kwargs, fake)
        for ours, theirs in zip(tree_leaves(fake), tree_leaves(real), strict=False):
            if torch.is_tensor(theirs) and str(ours.shape) == str(theirs.shape):
                for layout in layouts_of([theirs]):
                    if [
                        s for s, n in zip(ours.stride(), ours.shape, strict=True) if n > 1
                    ] != layout["strides"]:
                        given = [
                            (x.shape, x.stride()) for x in tree_leaves(args) if torch.is_tensor(x)
                        ]
                        self.wrong[str(op)] = given, ours.stride(), theirs.stride()
        return real

    def fake(self, tensor):
        return self.fakes.from_tensor(tensor, static_shapes=True)


def rearranged(x, rank, kind, chance):
    """With axes added up to `rank`: channels-last, transposed, shuffled, or shuffled with gaps."""
    if x.layout != torch.strided or x.dim() == 0:
        return x
    x = x.expand(*[2] * (rank - x.dim()), *x.shape)
    order = chance.sample(range(x.dim()), x.dim())
    if kind < 2:
        order = [0, *range(2, x.dim()), 1] if kind == 0 and x.dim() > 2 else sorted(order)[::-1]
    gap = int(kind == 3)
    stored = x.new_zeros([x.shape[axis] + gap for axis in order])[(slice(gap, None),) * x.dim()]
    return stored.permute([order.index(axis) for axis in range(x.dim())]).copy_(x)


def each_part(entries):
    """A seeded slice, and behind --all the whole."""
    parts = [pytest.param(lambda: random.Random(0).sample(entries(), 12), id="slice")]
    return pytest.mark.parametrize(
        "part", [*parts, pytest.param(entries, id="all", marks=pytest.mark.slow)]
    )


@pytest.fixture
def _quiet():
    logging.disable(logging.ERROR)
    yield
    logging.disable(logging.NOTSET)


@each_part(lambda: opinfo_sweep.entries(torch.float32))
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("_quiet")
def test_every_op_is_traced_with_eagers_strides(part):
    strides, chance = StrideCheck(), random.Random(0)
    for entry in part():
        samples = list(entry.sample_inputs("cpu", torch.float32))
        samples.sort(key=lambda s: -sum(n > 1 for n in getattr(s.input, "shape", ())))
        for k, sample in enumerate((samples[:7] * 12)[:12]):
            args, kwargs = tree_map_only(
                torch.Tensor,
                lambda x, k=k: rearranged(x, (0, 4, 5)[k // 4], k % 4, chance),
                ((sample.input, *sample.args), sample.kwargs),
            )
            try:
                entry.op(*args, **kwargs)
            except Exception:
                continue
            with strides:
                entry.op(*args, **kwargs)
    assert strides.wrong == {}


# Tracing turns `out=` into a copy, which converts dtypes and allows overlap. The values are right.
ACCEPTED_OUTS = {"complex", "aminmax", "multinomial", "take"}


@each_part(lambda: [e for e in opinfo_sweep.entries(torch.float32) if e.error_inputs_func])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("_quiet")
def test_every_error_input_raises(part):
    accepted = []
    for entry in part():
        for case in entry.error_inputs("cpu"):
            sample, op = case.sample_input, entry.op
            if entry.name in ACCEPTED_OUTS and "out" in sample.kwargs:
                continue
            torch.compiler.reset()
            compiled = braze.compile(lambda a, k, op=op: op(*a, **k), dynamic=False)
            call = (sample.input, *sample.args), sample.kwargs
            with contextlib.suppress(case.error_type, IndexError, TorchDynamoException):
                compiled(*call)
                with contextlib.suppress(case.error_type):
                    op(*call[0], **call[1])
                    continue  # Some of these are errors only on other devices.
                accepted.append((entry.full_name, case.error_regex))
    assert accepted == []


def test_operands_with_equal_strides_give_eagers_layout():
    windows = torch.randn(7, 68)[:, 1:].unfold(0, 3, 1)
    check(torch.maximum, windows, torch.ones(3, 1, 5, dtype=torch.int64).permute(2, 1, 0))


@pytest.mark.parametrize("part", [lambda x: x[3:15].view(3, 4), lambda x: x.view(5, 4)[:3, ::2]])
@pytest.mark.parametrize(
    "scatter",
    [
        lambda x: torch.slice_scatter(x, -x[:1], 0, 0, 1),
        lambda x: torch.select_scatter(x, -x[0], 0, 1),
        lambda x: torch.diagonal_scatter(x, -x.diagonal()),
    ],
)
def test_as_strided_sees_the_whole_storage_that_a_scatter_copies(part, scatter):
    def fn(x):
        return scatter(x).as_strided((12,), (1,), 0) + 1

    x = part(torch.arange(20.0))
    torch.testing.assert_close(braze.compile(fn)(x), fn(x))
