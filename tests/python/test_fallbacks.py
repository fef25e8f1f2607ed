"""Ops that run in PyTorch between kernels, control flow, and errors."""

import weakref

import pytest
import torch
from torch._higher_order_ops import while_loop

import braze
from braze._translate import decompose, translator
from eager import assert_same, check, check_raises

aten = torch.ops.aten

FALLBACK = {"fallback": True}
seen = []


@torch.library.custom_op("braze_test::remember", mutates_args=())
def remember(x: torch.Tensor) -> torch.Tensor:
    seen.append(x)
    if x.isnan().any():
        raise KeyError("a NaN")
    return x.contiguous() + 1


@torch.library.custom_op("braze_test::transposed_result", mutates_args=())
def transposed_result(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous().t() * 3


@torch.library.custom_op("braze_test::too_short", mutates_args=())
def too_short(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


@torch.library.custom_op("braze_test::watch", mutates_args=())
def watch(x: torch.Tensor) -> torch.Tensor:
    result = x + sum(earlier() is not None for earlier in seen)
    seen.extend([weakref.ref(x), weakref.ref(result)])
    return result


@torch.library.custom_op("braze_test::accumulate", mutates_args=("total",))
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)


for op in (remember, transposed_result, too_short, watch):
    op.register_fake(lambda x: x.new_empty(x.shape))


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


def test_a_fallback_is_counted_and_listed():
    def fn(x):
        return remember(x.sin() * 2).cos() + x

    before = braze.stats()["fallbacks"]
    report = braze.explain(fn, torch.randn(4, 5))
    assert report.fallbacks == ["braze_test.remember.default"]
    assert braze.stats()["fallbacks"] == before + 1
    assert len(report.kernels) == 2
    assert "braze_test.remember.default" in str(report)
    check(fn, torch.randn(4, 5), options=FALLBACK)


def test_forbidding_fallbacks_names_the_op_and_line():
    with pytest.raises(Exception, match=r"braze_test.remember.default at test_fallbacks.py:\d+"):
        braze.compile(lambda x: remember(x), fallback=False)(torch.ones(3))


@pytest.mark.parametrize(
    "view", [lambda y: y, lambda y: y.t()[1:, ::2], lambda y: y[0].expand(3, 6)]
)
def test_a_fallback_gets_eagers_layout_and_may_keep_its_argument(view):
    def fn(x):
        return remember(view(x * 2)).sum()

    compiled = check(fn, torch.randn(4, 6), options=FALLBACK)
    ours, theirs = seen
    compiled(torch.randn(4, 6))
    torch.testing.assert_close(ours, theirs, check_stride=True)
    assert ours.storage_offset() == theirs.storage_offset()


def test_a_result_with_other_strides_than_promised():
    check(lambda x: transposed_result(x + 1).sum(0), torch.randn(4, 6), options=FALLBACK)


def test_a_result_with_another_shape_than_promised_is_an_error():
    with pytest.raises(RuntimeError, match=r"shape \[5\].*shape \[4\]"):
        braze.compile(lambda x: too_short(x + 1) * 2)(torch.ones(5))


def test_tensors_of_earlier_fallbacks_are_freed_during_the_call():
    def fn(x):
        for _ in range(4):
            x = watch(x * 2)
        return x * 2

    assert not braze.compile(fn)(torch.zeros(3)).any()


def test_an_exception_passes_through_and_the_function_still_works():
    def fn(x):
        return remember(x.sqrt()) * 2

    compiled = check_raises(fn, -torch.ones(3), options=FALLBACK)
    assert_same(compiled, fn, torch.ones(3))


def test_a_mutating_custom_op():
    def fn(table, x):
        before = table.sum()
        accumulate(table[1], x * 2)
        return before, table * 3

    check(fn, torch.randn(3, 4), torch.randn(4), options=FALLBACK)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (lambda x: torch.fft.irfft(torch.fft.rfft(x * 2).sin() * 1j).relu(), torch.randn),
        (lambda z: (z.conj().imag * 2, z * z), lambda n: torch.randn(n, dtype=torch.cfloat)),
        (lambda z: z.mul_(2).real + 1, lambda n: torch.randn(n, dtype=torch.cfloat)),
        (lambda x: torch.view_as_complex((x + 1).view(-1, 2)), torch.randn),
        (lambda x: torch.linalg.eigh(x.diag() * 2).eigenvalues + 1, torch.randn),
        (lambda x: x.to(torch.float8_e4m3fn).float() + 1, torch.randn),
    ],
)
def test_values_that_only_pytorch_can_hold(fn, make):
    check(fn, make(8), options=FALLBACK)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x > 0).nonzero() * 2,
        lambda x: (x[x > 0] * 2).sum() + x,
        lambda x: torch.cat([torch.unique(x.long()), x.long().flatten()]) + 1,
    ],
)
def test_sizes_that_depend_on_data(fn):
    compiled = check(fn, torch.randn(4, 5) * 3, options=FALLBACK)
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (-torch.ones(4, 5), torch.ones(4, 5), torch.randn(4, 5)):
            assert_same(compiled, fn, x)


def test_item_is_no_fallback_and_its_assertions_stay():
    def fn(x, count):
        n = (count + 1).item()
        torch._check(n >= 0)
        torch._check(n <= x.size(0))
        return x[:n] * n + x.max().item()

    x = torch.randn(9)
    compiled = check(fn, x, torch.tensor(3))
    assert_same(compiled, fn, x, torch.tensor(-1))
    for count in (-5, 40):
        with pytest.raises(RuntimeError):
            compiled(x, torch.tensor(count))


def test_an_op_without_a_lowering_is_decomposed():
    op = torch.ops.aten.soft_margin_loss.default
    assert str(op) not in translator.lowered_ops()
    x, y = torch.randn(2, 4, 5)
    check(lambda x, y: op(x, y, 0), x, y)


def test_while_loop_compiles_its_body():
    def fn(x):
        return while_loop(lambda i, y: y.sum() < 100, lambda i, y: (i + 1, y * 2 + i), (0, x))

    def by_hand(x):
        i, y = 0, x.clone()
        while y.sum() < 100:
            i, y = i + 1, y * 2 + i
        return i, y

    compiled = braze.compile(fn, fallback=False, fullgraph=True)
    for start in (1.0, 500.0):
        assert_same(compiled, by_hand, torch.full((4,), start))


def test_control_flow_nests():
    def program(cond, loop):
        def halve_until_small(y):
            return loop(lambda z: z.sum() > 1, lambda z: (z / 2,), (y,))[0]

        def body(i, y):
            return i + 1, cond(i % 2 == 0, halve_until_small, lambda z: z * 9 + i, (y,))

        def repeat(y):
            return loop(lambda i, y: i < 4, body, (torch.tensor(0), y))[1]

        return lambda x: cond(x.sum() > 0, repeat, lambda y: -y, (x,))

    def eager_cond(predicate, if_true, if_false, operands):
        return (if_true if predicate else if_false)(*operands)

    def eager_loop(condition, body, carried):
        while condition(*carried):
            carried = body(*carried)
        return carried

    compiled = braze.compile(program(torch.cond, while_loop), fallback=False, fullgraph=True)
    for start in (5.0, 0.01, -1.0):
        assert_same(compiled, program(eager_cond, eager_loop), torch.full((4,), start))


def test_every_core_op_is_lowered():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names()]
    pairs = [name.partition(".")[::2] for name in names if "::" not in name]
    ops = [getattr(getattr(aten, name), overload or "default") for name, overload in pairs]
    # Functionalization replaces the mutating ones.
    core = {op for op in ops if torch.Tag.core in op.tags and not op._schema.is_mutable}
    composite = {
        aten.adaptive_avg_pool1d.default: lambda op, x: op(x[0], [2]),
        aten.avg_pool1d.default: lambda op, x: op(x[0], [2]),
        aten.upsample_bilinear2d.vec: lambda op, x: op(x, [7, 9], False, None),
        aten.upsample_nearest2d.vec: lambda op, x: op(x, None, [2.0, 1.5]),
        aten.var.dim: lambda op, x: op(x, [1]),
    }
    in_pytorch = {aten.nonzero.default}
    known_when_traced = {aten.sym_is_contiguous.default}
    missing = {op for op in core if not decompose._is_native(op)}
    assert len(core) > 150
    assert missing - composite.keys() == in_pytorch | known_when_traced
    check(lambda x: [call(op, x) for op, call in composite.items()], torch.randn(2, 3, 4, 5))


def test_a_graph_that_aotautograd_cannot_trace_runs_in_pytorch(monkeypatch):
    def fn(x, row):
        return x[row] * 2

    def refuse(*_args, **_kwargs):
        raise RuntimeError("untraceable")

    monkeypatch.setattr("torch._dynamo.backends.common.aot_module_simplified", refuse)
    compiled = braze.compile(fn, fullgraph=True)
    with pytest.warns(braze.FallbackWarning, match="AOTAutograd.*untraceable"):
        assert_same(compiled, fn, torch.randn(4, 3), torch.tensor(2))


def test_a_graph_that_cannot_be_compiled_runs_in_pytorch():
    def fn(x):
        return x.sin() + 1

    x = torch.ones(3, device="meta")
    before = braze.stats()["fallbacks"]
    compiled = braze.compile(fn)
    with pytest.warns(braze.FallbackWarning, match="tensor on meta") as caught:
        assert compiled(x).is_meta
        compiled(x)
    assert [warning.category for warning in caught].count(braze.FallbackWarning) == 1
    assert braze.stats()["fallbacks"] == before + 2
    with pytest.raises(Exception, match="tensor on meta"):
        braze.compile(fn, fallback=False)(x)


@pytest.mark.parametrize(
    ("fn", "bad"), [(lambda x, k: x[k] + 1, 7), (lambda x, k: x.long() // k, 0)]
)
def test_a_fault_in_a_kernel_raises_what_eager_does(fn, bad):
    x = torch.randn(7, 1) * 9
    compiled = check_raises(fn, x, torch.tensor([1, bad]))
    assert_same(compiled, fn, x, torch.tensor([1, 2]))


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: y.cumsum(0)[-1] * 2])
def test_a_failed_allocation_is_an_exception(finish):
    def fn(x, n):
        return finish(x.expand(n) + 1)

    compiled = check(fn, torch.ones(1), 5, dynamic=True)
    with pytest.raises(RuntimeError):
        compiled(torch.ones(1), 2**58)
    assert_same(compiled, fn, torch.ones(1), 6)
