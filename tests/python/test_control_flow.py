"""cond and while_loop are steps of the executable, unless a subgraph needs Python."""

import signal

import pytest
import torch
from torch._higher_order_ops import while_loop

import braze
from small_models import Refiner


def branches(x):
    return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.exp() * 2, (x + 1,)) + x


def several_results(x):
    def swapped(a, b):
        return b * 2, a.t().contiguous().sum(0), (a > 0).sum()

    def kept(a, b):
        return a.clone(), b.sum(1), (b < 0).sum()

    return torch.cond(x[0, :1] > 0, swapped, kept, (x, x.cos()))


def with_constants(x):
    def shifted(y):
        return y + torch.tensor([1.0, 2.0, 3.0, 4.0], device=y.device)

    return torch.cond(x.sum() > 0, shifted, lambda y: y * torch.tensor(3.0), (x,))


def doubling(x):
    start = torch.zeros((), dtype=torch.int64, device=x.device)
    return while_loop(lambda i, y: y.abs().sum() < 100, lambda i, y: (i + 1, y * 2 + i), (start, x))


def rotating(x):
    """Each carried tensor is computed from the other, at other positions."""
    limit = (x.sum() > 0).long() + 2

    def body(i, a, b):
        return i + 1, b.flip(0) + 1, a.roll(1, 1) * x

    return while_loop(lambda i, a, b: i < limit, body, (torch.zeros_like(limit), x + 1, x.cos()))


def nested(x):
    def halve_until_small(y):
        return while_loop(lambda z: z.abs().max() > 1, lambda z: (z / 2,), (y * 1,))[0]

    def body(i, y):
        return i + 1, torch.cond(i % 2 == 0, halve_until_small, lambda z: z * 9 + i, (y,))

    def repeat(y):
        start = torch.zeros((), dtype=torch.int64, device=y.device)
        return while_loop(lambda i, z: i < 4, body, (start, y * 1))[1]

    return torch.cond(x.sum() > 0, repeat, lambda y: -y, (x,))


PROGRAMS = [branches, several_results, with_constants, doubling, rotating, nested]
# These take both branches, and zero, an odd and an even number of iterations.
SCALES = [1, -1, 3, -2, 200]


def example(scale, rows=4):
    torch.manual_seed(0)
    return (torch.rand(rows, 4) + 0.1) * scale


def steps_of(fn, *args, **options):
    report = braze.explain(fn, *args, fullgraph=True, **options)
    return report.graphs, [kernel.kind for kernel in report.kernels]


@pytest.mark.also_on_cpu
@pytest.mark.parametrize("fn", PROGRAMS)
def test_results_are_eagers_with_no_trip_through_python(fn, place):
    compiled = place.compile(fn)
    for scale in SCALES:
        torch.testing.assert_close(compiled(example(scale)), fn(example(scale)))
    graphs, kinds = steps_of(fn, place.move(example(1)), **place.options())
    assert graphs == 1 and {"cond", "while_loop"} & set(kinds)


@pytest.mark.parametrize("fn", [branches, doubling, rotating, nested])
def test_sizes_may_be_dynamic(fn):
    compiled = braze.compile(fn, fullgraph=True, fallback=False, dynamic=True)
    for x in (example(1, 5), example(-1, 7), example(2, 12)):
        torch.testing.assert_close(compiled(x), fn(x))


def test_operands_may_have_any_strides():
    def fn(x, y):
        flipped = torch.cond(y.sum() > 0, torch.sin, torch.cos, (x[::2].t(),))
        return while_loop(
            lambda a: a.sum() < 1e4, lambda a: (a * 3 + y.expand_as(a),), (x.t(),)
        ), flipped

    args = example(1, 6), example(1, 4)[:, :1]
    torch.testing.assert_close(braze.compile(fn, fullgraph=True, fallback=False)(*args), fn(*args))


def test_a_size_may_be_the_predicate():
    def fn(x):
        return torch.cond(x.shape[0] > 5, lambda y: y * y.shape[0], torch.cos, (x,))

    compiled = braze.compile(fn, fullgraph=True, fallback=False, dynamic=True)
    for rows in (3, 9):
        torch.testing.assert_close(compiled(example(1, rows)), fn(example(1, rows)))
    assert "cond" in steps_of(fn, example(1, 3), dynamic=True)[1]


def test_an_error_is_raised_only_in_the_branch_that_runs():
    def fn(x, index, flag):
        return torch.cond(flag, lambda y: y[index], lambda y: y[:1] + 1, (x,))

    compiled = braze.compile(fn, fullgraph=True, fallback=False)
    x, bad = example(1), torch.tensor([9])
    torch.testing.assert_close(compiled(x, bad, torch.tensor(False)), x[:1] + 1)
    with pytest.raises(IndexError):
        compiled(x, bad, torch.tensor(True))


def test_gradients_go_through_a_cond():
    for scale in (1, -1):
        ours, theirs = (example(scale).requires_grad_() for _ in range(2))
        braze.compile(branches, fullgraph=True, fallback=False)(ours).sum().backward()
        branches(theirs).sum().backward()
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_python_steers_a_subgraph_that_has_a_fallback():
    def fn(x):
        return torch.cond(x.sum() > 0, lambda y: torch.linalg.matrix_exp(y), torch.cos, (x,))

    report = braze.explain(fn, example(1), fullgraph=True)
    assert report.graphs == 3 and len(report.fallbacks) == 1
    torch.testing.assert_close(braze.compile(fn, fullgraph=True)(example(1)), fn(example(1)))


def test_a_signal_stops_a_loop_that_never_ends():
    def fn(x):
        return while_loop(lambda y: y.sum() > 0, lambda y: (y + 0.0,), (x,))

    def interrupt(*_):
        raise TimeoutError

    compiled = braze.compile(fn, fullgraph=True, fallback=False)
    compiled(example(-1))
    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(TimeoutError):
            compiled(example(1))
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("fn", PROGRAMS)
def test_control_flow_is_exported(fn, tmp_path):
    braze.export(fn, (example(1),), tmp_path / "model.braze")
    compiled_before = braze.stats()["kernels_compiled"]
    loaded = braze.load(tmp_path / "model.braze", cache=False)
    for scale in SCALES:
        torch.testing.assert_close(loaded(example(scale)), fn(example(scale)))
    assert braze.stats()["kernels_compiled"] == compiled_before


@torch.no_grad()
def test_a_model_with_weights_in_its_subgraphs_is_exported_for_any_batch(tmp_path):
    model, shapes = Refiner().eval(), ({0: torch.export.Dim("batch")}, None)
    braze.export(model, (torch.randn(4, 8), torch.tensor(2)), tmp_path / "model.braze", shapes)
    loaded = braze.load(tmp_path / "model.braze")
    for batch, rounds in ((1, 0), (3, 1), (50, 6)):
        args = torch.randn(batch, 8), torch.tensor(rounds)
        torch.testing.assert_close(loaded(*args), model(*args))
