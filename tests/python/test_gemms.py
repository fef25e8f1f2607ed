"""Matmuls and convolutions with their epilogues, against float64."""

import copy
import math
import random

import pytest
import torch
import torch.nn.functional as F

import braze
from eager import seeds
from random_programs import HOST_ISAS

SIZES = [1, 2, 3, 4, 5, 7, 16, 17, 49, 64, 100, 197, 530, 1100]
# As a share of the largest result. Only 4x4 tiles, and so only frozen weights, need it.
WINOGRAD_TOLERANCE = 1e-5


def assert_right_with_any_threads(compiled, fn, args, tolerance=3e-6):
    """The result is also the same, bit for bit, with each number of threads."""
    expected = fn(*(arg.double() for arg in args))
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 3, 16):
            torch.set_num_threads(threads)
            results.append(compiled(*args))
    finally:
        torch.set_num_threads(before)
    scale = float(expected.abs().max())
    torch.testing.assert_close(results[0].double(), expected, rtol=0, atol=tolerance * scale + 1e-6)
    assert all(torch.equal(results[0], other) for other in results[1:])


def check(fn, args, isa):
    torch.compiler.reset()
    compiled = braze.compile(fn, isa=isa, fallback=False, dynamic=False)
    assert_right_with_any_threads(compiled, fn, args)


@pytest.mark.parametrize("seed", seeds(18, 90))
def test_random_matmul(seed):
    choose = random.Random(seed).choice
    rows, columns, depth = choose(SIZES), choose(SIZES), choose([*SIZES, 2500])
    batch = choose([(), (), (3,), (2, 2)])
    a = torch.randn(*batch, rows, depth + 3)[..., :depth]
    b = torch.randn(*choose([(), batch]), columns, depth).mT
    b = choose([b, b.contiguous()])
    epilogue = choose([lambda y, bias, r: y, lambda y, bias, r: (y + bias).relu() - r])
    args = (a, b, torch.randn(columns), torch.randn(*batch, rows, columns))
    check(lambda a, b, *rest: epilogue(a @ b, *rest), args, HOST_ISAS[seed % len(HOST_ISAS)])


@pytest.mark.parametrize("seed", seeds(18, 120))
def test_random_convolution(seed):
    choose = random.Random(seed).choice
    rank = choose([1, 2, 2, 2, 3])
    inputs, outputs = choose([1, 3, 16, 40, 200]), choose([1, 5, 16, 70, 300])
    groups = choose([1, 1, inputs])
    filters = [choose([1, 2, 3, 3, 5 if rank < 3 else 3]) for _ in range(rank)]
    stride, padding, dilation = (
        [choose(v) for _ in filters] for v in ([1, 1, 2], [0, 1, 3], [1, 1, 2])
    )
    extents = [
        (f - 1) * d + choose([1, 4, 30 // rank**2]) for f, d in zip(filters, dilation, strict=True)
    ]
    weight = torch.randn(outputs if groups == 1 else inputs, inputs // groups, *filters)
    weight = choose([weight, weight.movedim(1, -1).contiguous().movedim(-1, 1)])
    convolve = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]

    def fn(image, weight, bias):
        return convolve(image, weight, bias, stride, padding, dilation, groups).relu()

    args = (torch.randn(choose([1, 3]), inputs, *extents), weight, torch.randn(len(weight)))
    check(fn, args, HOST_ISAS[seed % len(HOST_ISAS)])


def test_one_compile_serves_few_and_many_rows():
    def fn(x, weight, bias):
        return F.gelu(F.linear(x, weight, bias))

    compiled = braze.compile(fn, fallback=False, dynamic=True)
    weight, bias = torch.randn(150, 70), torch.randn(150)
    for rows in (37, 2, 4, 5, 1500):
        assert_right_with_any_threads(compiled, fn, (torch.randn(rows, 70), weight, bias))


@torch.no_grad()
def test_pointwise_work_after_a_matmul_needs_no_step_of_its_own():
    linear, conv = torch.nn.Linear(32, 48), torch.nn.Conv2d(8, 8, 3, padding=1)
    image = torch.randn(2, 8, 9, 9).contiguous(memory_format=torch.channels_last)
    for fn, x, kind in (
        (lambda x: F.silu(linear(x)) * 2, torch.randn(3, 20, 32), "matmul"),
        (lambda x: (conv(x) + x).relu(), image, "conv"),
    ):
        assert [kernel.kind for kernel in braze.explain(fn, x).kernels] == [kind]


def test_an_epilogue_does_not_overwrite_the_matmuls_operand():
    def fn(x, weight):
        return x.add_(x @ weight)

    x, weight = torch.randn(300, 200), torch.randn(200, 200)
    expected = fn(x.clone(), weight)
    torch.testing.assert_close(braze.compile(fn)(x, weight), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_changed_weights_are_seen():
    model, x = torch.nn.Linear(64, 64), torch.randn(20, 64)
    compiled = braze.compile(lambda x: model(x), fallback=False)
    compiled(x)
    model.weight.data.mul_(2)
    torch.testing.assert_close(compiled(x), model(x))


@pytest.mark.parametrize("seed", seeds(8, 40))
@torch.no_grad()
def test_random_frozen_layer(seed):
    choose = random.Random(seed).choice
    inputs, outputs = choose([3, 32, 64, 200, 1100]), choose([5, 32, 64, 100])
    if seed % 2:
        layer, x = torch.nn.Linear(inputs, outputs), torch.randn(2, choose(SIZES), inputs)
    else:
        groups = choose([1, 1, inputs, math.gcd(inputs, outputs, 2)])
        outputs = inputs if groups == inputs else outputs
        size, stride = choose([1, 3, 5, 7]), choose([1, 2])
        layer = torch.nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
        x = torch.randn(choose([1, 2]), inputs, choose([1, 7, 9]), choose([2, 8, 29]))
    exact = copy.deepcopy(layer).double()
    isa = HOST_ISAS[seed // 2 % len(HOST_ISAS)]
    compiled = braze.compile(lambda x: layer(x).relu(), isa=isa, freeze=True, fallback=False)
    assert_right_with_any_threads(compiled, lambda x: exact(x).relu(), (x,), WINOGRAD_TOLERANCE)


def schedules(fn, *args, **options):
    return " ".join(kernel.schedule for kernel in braze.explain(fn, *args, **options).kernels)


@pytest.mark.parametrize("isa", HOST_ISAS)
@pytest.mark.parametrize(
    ("freeze", "tiles", "tolerance"), [(False, "2x2", 3e-6), (True, "4x4", WINOGRAD_TOLERANCE)]
)
@pytest.mark.parametrize(("padding", "groups"), [(1, 1), (0, 2)])
@torch.no_grad()
def test_winograd(isa, freeze, tiles, tolerance, padding, groups):
    # Only a function such as the sigmoid lets the larger tiles' errors pass.
    conv = torch.nn.Sequential(
        torch.nn.Conv2d(134, 128, 3, padding=padding, groups=groups), torch.nn.Sigmoid()
    )
    exact, x = copy.deepcopy(conv).double(), torch.randn(2, 134, 23, 30)
    assert f"Winograd on {tiles}" in schedules(conv, x, isa=isa, freeze=freeze)
    compiled = braze.compile(conv, isa=isa, freeze=freeze, fallback=False)
    assert_right_with_any_threads(compiled, exact, (x,), tolerance)

    x[0, 5, 3, 4], x[1, 70, 22, 29], x[1, 0, 9, 9] = torch.inf, -torch.inf, torch.nan
    torch.testing.assert_close(compiled(x), conv(x), rtol=0, atol=3e-5, equal_nan=True)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda n: n,
        lambda n: (n > 0).float().exp(),
        lambda n: F.max_pool2d(n, 2).floor().sigmoid(),
        lambda n: (1 / n).sigmoid(),
        lambda n: torch.where(n > 0, n, -5).sigmoid(),
    ],
)
@torch.no_grad()
def test_counts_of_windows_stay_whole(use, bias):
    counter, known = torch.nn.Conv2d(64, 64, 3, padding=1, bias=bias), torch.ones(1, 64, 56, 56)
    for parameter, value in zip(counter.parameters(), (1, 0), strict=False):
        parameter.fill_(value)
    known[:, :, 9:30, 14:43] = 0
    compiled = braze.compile(lambda x: use(counter(x)), freeze=True, fallback=False)
    torch.testing.assert_close(compiled(known), use(counter(known)), rtol=1e-6, atol=0)


@pytest.mark.parametrize("activation", [F.relu, F.leaky_relu, F.silu, F.gelu, F.hardswish])
@torch.no_grad()
def test_a_hidden_layer_gets_the_larger_tiles(activation):
    first, last = torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.Conv2d(64, 8, 1)
    x = torch.randn(1, 64, 56, 56)
    assert "4x4" in schedules(lambda x: last(activation(first(x))) > 0, x, freeze=True)


@pytest.mark.parametrize("rows", [1, 50, 700])
@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_sibling_matmuls_are_one_step(rows, freeze):
    layers = torch.nn.ModuleList(torch.nn.Linear(96, n) for n in (400, 40, 400, 400))
    exact = copy.deepcopy(layers).double()

    def fn(x, layers=layers):
        query, key, gate, up = layers
        return torch.cat([query(x).tanh(), key(x).tanh()], 1), F.silu(gate(x)) * up(x)

    x = torch.randn(rows, 96)
    kinds = [kernel.kind for kernel in braze.explain(fn, x, freeze=freeze).kernels]
    assert kinds.count("matmul") <= 2
    for part in range(2):
        compiled = braze.compile(fn, freeze=freeze, fallback=False)
        assert_right_with_any_threads(
            lambda x, compiled=compiled, part=part: compiled(x)[part],
            lambda x, part=part: fn(x, exact)[part],
            (x,),
        )


def test_a_sibling_waits_for_columns_that_other_threads_compute():
    def fn(x, first, second):
        return (x @ first).roll(200, 1) * (x @ second)

    check(fn, (torch.randn(64, 300), torch.randn(300, 480), torch.randn(300, 480)), "native")


RESIDUALS = {
    "dead": lambda h, w: h + (h @ w) @ w,
    "an operand too": lambda h, w: h + h @ w,
    "read again": lambda h, w: (h + (h @ w) @ w) @ w + h,
    "shifted": lambda h, w: h.roll(70, 0) + h + (h @ w) @ w,
    "transposed": lambda h, w: h.t() + (h @ w) @ w,
}


@pytest.mark.parametrize("kind", RESIDUALS)
def test_a_sum_takes_the_place_of_a_residual_only_if_nothing_needs_it(kind):
    def fn(x, w):
        return RESIDUALS[kind](x @ w, w) @ w

    check(fn, (torch.randn(200, 200), torch.randn(200, 200) / 14), "native")


def test_a_sibling_does_not_overwrite_what_other_threads_still_read():
    def fn(x, w, first, second):
        h = (x @ w).relu()
        return (x @ first + h.flip(0)).tanh() @ (x @ second + h).t()

    check(fn, (torch.randn(96, 64) / 8, *torch.randn(3, 64, 480)), "native")


@torch.no_grad()
def test_gemms_write_straight_into_a_concatenation():
    branches = torch.nn.ModuleList(torch.nn.Conv2d(16, 32, k, padding=k // 2) for k in (1, 3, 5))
    image = torch.randn(1, 16, 5, 5).contiguous(memory_format=torch.channels_last)

    def fn(x):
        return torch.cat([branch(x).relu() for branch in branches], 1)

    assert {kernel.kind for kernel in braze.explain(fn, image).kernels} == {"conv"}
    torch.testing.assert_close(braze.compile(fn)(image), fn(image))


@pytest.mark.parametrize("seed", seeds(6, 40))
def test_transposed_left_operand(seed):
    choose = random.Random(seed).choice
    rows, columns, depth = choose([2, 24, 50, 530]), choose([5, 16, 100, 520]), choose([3, 70, 700])
    epilogue = choose([torch.relu, lambda y: y])
    right = torch.randn(depth, columns)
    args = (torch.randn(*choose([(), (3,)]), depth, rows), choose([right, right.T.contiguous().T]))
    check(lambda a, b: epilogue(a.mT @ b), args, HOST_ISAS[seed % len(HOST_ISAS)])


@pytest.mark.parametrize(
    ("image", "weight", "settings"),
    [
        ((2, 6, 19, 17), (6, 10, 3, 2), {"padding": (2, 0), "dilation": (1, 2)}),
        ((2, 6, 19), (6, 1, 5), {"padding": 1, "groups": 6}),
        ((1, 6, 9, 7), (6, 16, 3, 3), {"groups": 2}),
        ((2, 130, 5, 4), (130, 11, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((1, 130, 3, 2, 2), (130, 9, 1, 3, 2), {"stride": (3, 1, 2), "dilation": (1, 2, 1)}),
    ],
)
def test_transposed_convolution(image, weight, settings):
    def fn(image, weight):
        return getattr(F, f"conv_transpose{image.dim() - 2}d")(image, weight, **settings)

    args = (torch.randn(image), torch.randn(weight))
    assert "oneDNN" not in schedules(fn, *args)
    check(fn, args, "native")


def test_patch_embedding_is_a_matmul():
    def fn(image, weight):
        return F.conv2d(image, weight, stride=(16, 12))

    args = (torch.randn(2, 3, 50, 40), torch.randn(20, 3, 16, 12))
    assert "oneDNN" not in schedules(fn, *args)
    check(fn, args, "native")


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_autotune_times_candidates_once(freeze, tmp_path):
    model = torch.nn.Sequential(
        torch.nn.Conv2d(16, 32, 3), torch.nn.ReLU(), torch.nn.Flatten(2), torch.nn.Linear(324, 50)
    )
    x = torch.randn(2, 16, 20, 20)
    options = {"freeze": freeze, "cache_dir": tmp_path}
    first = schedules(model, x, autotune=True, **options)
    assert first.count("the fastest when timed") == 2 and first.count("oneDNN") == 1
    # The text has the times, which no second measurement would repeat.
    assert schedules(model, x, autotune=True, **options) == first
    compiled = braze.compile(model, autotune=True, fallback=False, dynamic=True, **options)
    for batch in (2, 5):
        x = torch.randn(batch, 16, 20, 20)
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-5)


def test_max_autotune_is_autotune(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    a, b = torch.randn(30, 40), torch.randn(40, 50)
    compiled = torch.compile(lambda a, b: a @ b, backend="braze", mode="max-autotune")
    torch.testing.assert_close(compiled(a, b), a @ b)
    assert any(b"timing" in entry.read_bytes() for entry in tmp_path.rglob("*") if entry.is_file())


def dequantized(stored, scales):
    groups = stored.unflatten(1, (scales.shape[1], -1)).to(scales.dtype)
    return (groups * scales[..., None]).flatten(1)


@pytest.mark.parametrize("seed", seeds(6, 36))
def test_a_prologue_dequantizes_an_operand_in_the_cache(seed):
    choose = random.Random(seed).choice
    few, many, depth = choose([1, 3, 7, 40, 100]), choose([1100, 2051]), choose([512, 1056])
    stored = torch.randint(-128, 128, (many, depth), dtype=torch.int8)
    on_left = seed % 3 == 2

    def fn(x, scales, bias):
        weights = dequantized(stored, scales)
        return weights @ x.T + bias[:, None] if on_left else (x @ weights.T + bias).relu()

    args = torch.randn(few, depth), torch.rand(many, depth // 32), torch.randn(many)
    check(fn, args, HOST_ISAS[seed % len(HOST_ISAS)])
    side = "left" if on_left and few > 4 else "right"  # A matmul of few columns is transposed.
    assert f"a prologue computes the {side}" in schedules(fn, *args)


def test_a_prologue_follows_dynamic_sizes_and_reads_what_its_epilogue_changes():
    def fn(x, w):
        y = (x.float() * 2) @ w
        x[:, :8] = y
        return y

    compiled, w = braze.compile(fn, fallback=False, dynamic=True), torch.randint(-1, 2, (256, 8))
    for rows in (3000, 2, 777):
        x = torch.randint(-1, 2, (rows, 256), dtype=torch.int16)
        ours, theirs = x.clone(), x.clone()
        assert torch.equal(compiled(ours, w.float()), fn(theirs, w.float()))
        assert torch.equal(ours, theirs)


def test_a_depth_that_depends_on_data_may_be_zero():
    def fn(x, w, keep):
        chosen = keep.nonzero()[:, 0]
        return (x[:, chosen] @ w[chosen] + 1).relu()

    x, w = torch.randn(9, 6), torch.randn(6, 40)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = braze.compile(fn, fullgraph=True)
        for count in (3, 0, 1):
            keep = torch.arange(6) < count
            torch.testing.assert_close(compiled(x, w, keep), fn(x, w, keep))


@pytest.mark.parametrize("seed", seeds(12, 96))
@torch.no_grad()
def test_random_bfloat16_layer(seed):
    """With AVX512-BF16, these multiply pairs. Small whole numbers make every sum exact."""
    choose = random.Random(seed).choice
    inputs, outputs = choose([2, 6, 7, 32, 90, 2200]), choose([1, 16, 50, 130])
    if seed % 2:
        layer, x = torch.nn.Linear(inputs, outputs), torch.empty(choose([5, 33, 100]), inputs + 2)
    else:
        groups, inputs = choose([1, 1, 2]), min(inputs, 90)
        settings = choose([1, 3, (1, 5)]), choose([1, 2]), choose([0, 1, 2]), choose([1, 2]), groups
        layer = torch.nn.Conv2d(inputs * groups, choose([16, 48]) * groups, *settings)
        x = torch.empty(choose([1, 2]), inputs * groups + 2, 11, 13)
    layer = layer.to(torch.bfloat16)
    for weight in layer.parameters():
        weight.random_(-2, 3)
    x = x.to(torch.bfloat16).random_(-2, 3)[:, 1:-1]
    x = choose([x, x.contiguous()])
    expected = copy.deepcopy(layer).float()(x.float()).bfloat16()
    torch.compiler.reset()
    compiled = braze.compile(layer, fallback=False, freeze=choose([False, True]), dynamic=False)
    assert torch.equal(compiled(x), expected)


@pytest.mark.parametrize("seed", seeds(12, 96))
def test_random_bfloat16_matmul_in_any_layout(seed):
    choose = random.Random(seed).choice
    rows, columns, depth = choose([5, 40, 131]), choose([7, 32, 90]), choose([6, 33, 64, 3200])
    batch = choose([(), (3,)])

    def matrix(height, width):
        extra = choose([0, 1, 2])
        if choose([False, True]):
            return (
                torch.randint(-2, 3, (*batch, width, height + extra)).bfloat16().mT[..., extra:, :]
            )
        return torch.randint(-2, 3, (*batch, height, width + extra)).bfloat16()[..., extra:]

    a, b = matrix(rows, depth), matrix(depth, columns)
    compiled = braze.compile(
        lambda a, b: (a @ b).relu(), fallback=False, dynamic=choose([False, True])
    )
    assert torch.equal(compiled(a, b), (a.float() @ b.float()).bfloat16().relu())


@pytest.mark.parametrize(
    ("channels", "taps", "stride"), [(1, 5, 1), (3, 3, 2), (40, 1, 1), (130, 3, 1)]
)
def test_one_filter_is_a_reduction(channels, taps, stride):
    def fn(x, w):
        return F.conv2d(x, w, stride=stride, padding=taps // 2)

    args = torch.randn(2, channels, 19, 37), torch.randn(1, channels, taps, taps)
    assert "conv" not in [kernel.kind for kernel in braze.explain(fn, *args).kernels]
    assert_right_with_any_threads(braze.compile(fn, fallback=False), fn, args)


@pytest.mark.parametrize("seed", seeds(6, 60))
def test_random_bfloat16_convolution_gradients(seed):
    choose = random.Random(seed).choice
    groups, channels, filters = choose([1, 1, 2]), choose([1, 3, 16, 70]), choose([4, 16, 40])
    taps = choose([(3, 3), (1, 5), (2, 2)])
    settings = None, choose([1, 2]), choose([0, 1, 2]), choose([1, 2]), groups
    shapes = (choose([1, 9]), channels * groups, 17, 21), (filters * groups, channels, *taps)
    leaves = [torch.randint(-2, 3, shape).bfloat16().requires_grad_() for shape in shapes]

    def fn(x, w):
        return F.conv2d(x, w, *settings)

    got, exact = (
        braze.compile(fn, fallback=False, dynamic=False)(*leaves),
        fn(*(x.float() for x in leaves)),
    )
    seed = torch.randint(-2, 3, got.shape).float()
    gradients = [torch.autograd.grad(y, leaves, seed.to(y.dtype)) for y in (got, exact)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
