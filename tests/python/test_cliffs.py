"""Programs that take a special path at realistic sizes, which the tests of small tensors miss."""

import random

import pytest
import torch
import torch.nn.functional as F

import braze
import eager
from op_checks import INF, NAN, check, each_isa, randint, randn
from random_programs import HOST_ISAS


def assert_close(fn, *args, tolerance=2e-6, **options):
    """Against eager in float64, with the gradients of the arguments that need one."""

    def run(program, args):
        results = torch.utils._pytree.tree_leaves(program(*args))
        if leaves := [x for x in args if x.requires_grad]:
            seeds = [randn(*y.shape, seed=9).to(y.dtype) for y in results]
            results += torch.autograd.grad(results, leaves, seeds)
        return [y.double() for y in results]

    torch.compiler.reset()
    got = run(braze.compile(fn, fallback=False, dynamic=False, **options), args)
    wide = [x.double() if x.is_floating_point() else x for x in args]
    eager.assert_close_at_scale(got, run(fn, wide), tolerance)


def kinds(fn, *args):
    return [kernel.kind for kernel in braze.explain(fn, *args).kernels]


@pytest.mark.parametrize(
    "seed", [pytest.param(k, marks=[pytest.mark.slow] * (k >= 9)) for k in range(90)]
)
def test_random_convolution_and_its_gradients(seed):
    choose = random.Random(seed).choice
    rank, dtype = choose([1, 2, 2, 3]), choose([torch.float32, torch.float32, torch.float64])
    groups, inputs, outputs = choose(
        [
            (1, 3, 20),
            (1, 16, 16),
            (1, 37, 5),
            (1, 8, 1),
            (3, 1, 1),
            (40, 1, 1),
            (5, 1, 2),
            (6, 4, 4),
            (2, 9, 16),
        ]
    )
    taps = [choose([[2, 3, 7, 80], [1, 3, 3, 4, 9], [1, 2, 3]][rank - 1]) for _ in range(rank)]
    stride, padding, dilation = (
        [choose(v) for _ in taps] for v in ([1, 1, 2, 3], [0, 1, 2], [1, 1, 2])
    )
    sizes = [(t - 1) * d + choose([5, 300 // rank**3]) for t, d in zip(taps, dilation, strict=True)]
    transposed = choose([False, False, True])
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    image, weight = randn(3, groups * inputs, *sizes), randn(*shape, *taps, seed=1)
    image = choose([image, image.movedim(1, -1).contiguous().movedim(-1, 1)])

    def fn(x, w):
        return torch.convolution(
            x, w, None, stride, padding, dilation, transposed, [0] * rank, groups
        )

    args = (x.to(dtype).requires_grad_() for x in (image, weight))
    tolerance = 30 * torch.finfo(dtype).eps
    assert_close(fn, *args, tolerance=tolerance, isa=HOST_ISAS[seed % len(HOST_ISAS)])


@each_isa
def test_float64_gemms_use_the_kernels_with_epilogues_and_frozen_weights(isa):
    layers = [
        torch.nn.Conv2d(8, 24, 3, padding=1),
        torch.nn.Tanh(),
        torch.nn.Conv2d(24, 24, 5, groups=24),
    ]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(16, 70), torch.nn.GELU()).double()
    x, a, b = (
        randn(*shape, dtype=torch.float64) for shape in ((2, 8, 20, 20), (101, 1300), (1300, 75))
    )

    def fn(x, a, b):
        return model(x), a @ b + 1, a[:3] @ b, a[:2] @ a.T, a.T @ a[:, :50], b[:, :9].T @ a.T

    with torch.no_grad():
        assert {"conv", "matmul"} <= set(kinds(fn, x, a, b))
        for freeze in (False, True):
            assert_close(fn, x, a, b, tolerance=1e-14, isa=isa, freeze=freeze)


@each_isa
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"),
    [(5001, 3, 3, 3), (3000, 1, 64, 1), (900, 8, 5, 7), (1, 20001, 3, 3), (1, 3, 70001, 3),
     (1, 700, 300, 1), (2, 300, 100, 3), (1, 20, 9001, 30), (1, 300, 1, 400)],
)  # fmt: skip
def test_matmuls_of_odd_shapes_in_every_transposition(isa, batch, rows, depth, columns):
    a, b = randn(batch, rows, depth), randn(batch, depth, columns, seed=1)
    lefts, rights = ([x, x.mT.contiguous().mT] for x in (a, b))
    assert_close(lambda *x: [p @ q for p in x[:2] for q in x[2:]], *lefts, *rights, isa=isa)


def test_a_split_depth_may_shrink_to_nothing():
    compiled = braze.compile(lambda a, b: a.T @ b, dynamic=True, fallback=False)
    for depth in (10000, 4096, 100):
        a, b = randn(depth, 20), randn(depth, 30, seed=1)
        eager.assert_close_at_scale(compiled(a, b), a.T @ b, 1e-5)


@each_isa
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8])
def test_short_last_axes(isa, dtype):
    def fn(x):
        points = [x[:, : k * 211].reshape(-1, k) for k in (2, 3, 4, 5, 9)]
        return [
            (
                p[:, 1] + p[:, 0],
                p.T.contiguous(),
                p - p.amin(1, True),
                torch.stack(p.unbind(1)[::-1], 1) + 1,
            )
            for p in points
        ]

    eager.check(fn, randint(0, 99, 3, 1899, dtype=dtype), options={"isa": isa}, rtol=0, atol=0)


@each_isa
def test_scans_along_rows(isa):
    def fn(x, n):
        return (
            x.cumsum(1) * 2,
            x.double().cumsum(1),
            *x.cummax(1),
            *n.cummin(1),
            n.cumsum(1),
            x.logcumsumexp(1),
        )

    x = randn(3, 1003)
    x[0, 40], x[1, :20], x[1, 500] = NAN, -INF, INF
    eager.check(fn, x, randint(-9, 9, 3, 1003), options={"isa": isa})


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_long_sorts_and_selections(dtype):
    def fn(x):
        rows = x.view(4, -1)
        return (
            *x.sort(stable=True), *rows.sort(stable=True, descending=True), x.median(),
            rows.topk(50)[0], rows.kthvalue(999)[0], rows.median(1)[0], rows.nanmedian(1)[0],
        )  # fmt: skip

    x = (randn(100_000) ** 5 * 100).to(dtype)
    if dtype.is_floating_point:
        x[[5, 77]] = NAN
    eager.check(fn, x, rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients_of_windows_and_pads(dynamic):
    cases = [
        lambda x: (x.unfold(3, 7, 3) * 2, x.unfold(2, 2, 5) * 2, x.unfold(1, 3, 1) * 2),
        lambda x: (F.unfold(x, 3, 2, 1, (2, 3)), F.unfold(x, (2, 5), padding=2)),
        lambda x: F.fold(
            x.flatten(1, 2)[:, :12, :20],
            (9, 11),
            (2, 3),
            padding=(0, 1),
            stride=(2, 2),
            dilation=(1, 2),
        ),
        lambda x: (F.avg_pool2d(x, 5, 3, 2, True, False), F.avg_pool2d(x, 2, 3)),
        lambda x: (F.adaptive_avg_pool2d(x, (2, 5)), F.adaptive_avg_pool2d(x, (20, 40))),
        lambda x: (F.pad(x, (3, 22, 10, 0), "reflect"), F.pad(x, (-2, 4, 3, -5), "reflect")),
        lambda x: (F.pad(x, (3, 30, 0, 2), "replicate"), F.pad(x, (-2, 4, 3, -5), "replicate")),
    ]
    check(cases, randn(2, 3, 11, 23), dynamic=dynamic, backward=True, rtol=1e-5, atol=2e-5)


@pytest.mark.also_on_cpu
@pytest.mark.parametrize("width", [3, 64, 200])
def test_bags_of_different_sizes(place, width):
    def fn(index, table, offsets, weights):
        return (
            F.embedding_bag(index, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(index, table, offsets, mode="mean"),
            F.embedding_bag(
                index,
                table[:, 1:],
                F.pad(offsets, (0, 1), value=90),
                mode="sum",
                include_last_offset=True,
            ),
        )

    args = randint(0, 50, 90), randn(50, width), torch.tensor([0, 0, 1, 40, 40, 43, 90]), randn(90)
    eager.check(fn, *args, options={"target": place.target}, device=place.device)


def test_gathers_from_planes_read_a_copy_with_the_channels_last():
    cases = [
        lambda x, g: F.grid_sample(x, g, align_corners=False),
        lambda x, g: F.interpolate(x + 1, scale_factor=2.5, mode="bicubic"),
    ]
    check(cases, randn(2, 20, 9, 11), randn(2, 13, 12, 2, seed=1))


def test_a_costly_op_on_a_broadcast_is_computed_once():
    def fn(column, x):
        return (column.expand_as(x) * 2).erf() + x

    args = randn(500, 1), randn(500, 300)
    eager.check(fn, *args)
    assert sum(kernel.flops for kernel in braze.explain(fn, *args).kernels) < 1.1 * 500 * 300


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(8, 4, 4), (3, 17, 9), (4, 1, 6), (2, 32, 16)]
)
def test_gradients_of_grouped_convolutions(groups, inputs, outputs):
    image = randn(3, groups * inputs, 19, 23).requires_grad_()
    weight = randn(groups * outputs, inputs, 3, 3, seed=1).requires_grad_()

    def fn(x, w):
        return F.conv2d(x, w, None, (1, 2), 1, 1, groups).square().sum()

    compiled = braze.compile(fn, fallback=False)
    gradients = (torch.autograd.grad(f(image, weight), (image, weight)) for f in (compiled, fn))
    eager.assert_close_at_scale(*gradients, 1e-5)


def test_erfinv_keeps_its_digits_up_to_its_ends():
    x = torch.cat(
        [
            torch.linspace(-1, 1, 20001),
            1 - 2.0 ** -torch.arange(25.0),
            torch.tensor([1e-30, 1.5, NAN]),
        ]
    )
    got = braze.compile(lambda x: x.erfinv(), fallback=False)(x)
    torch.testing.assert_close(got.double(), x.double().erfinv(), rtol=4e-7, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "least_power", "rtol"), [(torch.float32, -149, 5e-7), (torch.float64, -1074, 2e-15)]
)
def test_normal_quantile_keeps_its_digits_in_its_tails(dtype, least_power, rtol):
    powers = torch.linspace(least_power, -1, 5001, dtype=torch.float64)
    p = torch.cat([2**powers, 1 - 2**powers, torch.linspace(-0.1, 1.1, 5001)]).to(dtype)
    got = braze.compile(lambda p: torch.special.ndtri(p), fallback=False)(p)
    wanted = torch.special.ndtri(p.double())
    torch.testing.assert_close(got.double(), wanted, rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 8e-7), (torch.float64, 1e-14)])
@pytest.mark.parametrize("name", ["i0", "i1", "i0e", "i1e"])
def test_bessel_functions_keep_their_digits(name, dtype, rtol):
    op = getattr(torch.special, name)
    x = torch.cat([torch.linspace(-85, 85, 40001), 10 ** torch.linspace(-30, 0, 99)]).to(dtype)
    got = braze.compile(lambda x: op(x), fallback=False)(x)
    torch.testing.assert_close(got.double(), op(x.double()), rtol=rtol, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_casts_of_int64_in_and_beyond_32_bits(dtype):
    edges = torch.tensor([2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**24 + 1, 2**40 + 1])
    for whole in (
        torch.arange(-60, 60),
        *(torch.arange(120).where(torch.arange(120) % 7 > 0, e) for e in edges),
    ):
        got = braze.compile(lambda n, x: (n.to(x.dtype), x.long()))(
            whole, x := whole.to(dtype) + 0.25
        )
        assert torch.equal(got[0], whole.to(dtype))
        assert torch.equal(got[1], x.long())


def test_a_lone_op_is_left_to_pytorch_where_that_is_faster():
    x = randn(4, 256, 256)

    def library_calls(fn, x=x, **options):
        torch.testing.assert_close(
            braze.compile(fn, dynamic=False, **options)(x), fn(x), rtol=0, atol=1e-2
        )
        report = braze.explain(fn, x, dynamic=False, **options)
        assert not report.fallbacks
        assert ("which is faster" in str(report)) == bool(report.library_calls)
        return report.library_calls

    def spectrum(x):
        return torch.view_as_real(torch.fft.rfft2(x))

    assert library_calls(spectrum) == ["aten._fft_r2c.default"]
    assert library_calls(lambda x: x.T.log2(), x.view(512, -1).abs(), isa="sse4.2")
    assert not library_calls(lambda x: spectrum(x) * 2)
    assert not library_calls(lambda x: spectrum(x * 2))
    assert not library_calls(spectrum, x[:, :8])
    assert not library_calls(spectrum, fallback=False)
    assert not library_calls(spectrum, vendor_libraries=False)
