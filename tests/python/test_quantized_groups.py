"""Weights that are quantized in groups: by the option `quantize`, or before braze sees them."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import braze
from eager import assert_close_at_scale, seeds
from op_checks import each_isa

GROUP = 32


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def relative_error(actual, expected):
    return float((actual.double() - expected).norm() / expected.norm())


def schedules(fn, *args, **options):
    report = braze.explain(fn, *args, fallback=False, **options)
    return [kernel.schedule for kernel in report.kernels if kernel.kind == "matmul"]


def whole_numbers(rows, depth, peak):
    """Rounding to steps of 1/`peak` of each group's largest keeps them as they are."""
    values = torch.randint(-(peak // 2), peak // 2 + 1, (rows, depth)).float()
    values[:, 1::GROUP] = 0
    values[:, ::GROUP] = peak * (2 * torch.randint(2, (rows, 1)) - 1)
    return values


@each_isa
@pytest.mark.parametrize("seed", seeds(4, 60))
def test_values_that_need_no_rounding_give_exact_sums(seed, isa):
    choose = random.Random(seed).choice
    bits = [4, 8][seed % 2]
    depth, columns = choose([2, 32, 70, 576, 3100]), choose([31, 32, 100, 300])
    layer = nn.Linear(depth, columns)
    peak = 8 if bits == 4 else 127
    layer.weight.copy_(whole_numbers(columns, depth, peak))
    layer.weight[0] = peak  # No feature then looks unusually small.
    layer.weight *= 2.0 ** torch.randint(-20, 20, (columns, 1))
    layer.bias.zero_()
    compiled = braze.compile(layer, quantize=f"int{bits}-weights", isa=isa, fallback=False)
    for rows in (1, choose([2, 5, 6, 7]), choose([13, 97, 300])):
        x = whole_numbers(rows, depth, 127)
        size = layer.weight.abs().amax(1).double()
        expected = x.double() @ layer.weight.double().T
        assert_close_at_scale(compiled(x) / size, expected / size, 2e-6)


@each_isa
@pytest.mark.parametrize("bits", [4, 8])
def test_nothing_saturates(bits, isa):
    layer = nn.Linear(64, 32, bias=False)
    layer.weight.fill_(-1)[:, ::GROUP] = 8 / 7 if bits == 4 else 1.001
    x = torch.tensor([[1.0] * 64, [-1.0] * 64, [1.0, 0] * 32, [0, -1.0] * 32])
    compiled = braze.compile(layer, quantize=f"int{bits}-weights", isa=isa)
    torch.testing.assert_close(compiled(x), layer(x), rtol=0.02, atol=0)


def test_int4_rounds_usual_weights_as_well_as_q4_0():
    layer = nn.Linear(512, 256, bias=False)
    groups = layer.weight.normal_().view(-1, GROUP)
    scale = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    plain = (groups / scale).round().clamp(-8, 7) * scale
    rounded = braze.compile(layer, quantize="int4-weights")(torch.eye(512)).T
    assert 0.05 < relative_error(rounded, layer.weight) < 1.01 * relative_error(plain, groups)


@pytest.mark.parametrize("mode", ["int8-weights", "int4-weights"])
def test_what_is_not_finite_reaches_only_its_own_results(mode):
    layer, x = nn.Linear(96, 40, bias=False), torch.randn(8, 96)
    layer.weight[3, 40], layer.weight[5] = torch.nan, 0
    x[1], x[2, 5], x[4, 70] = 0, torch.nan, torch.inf
    result, expected = braze.compile(layer, quantize=mode)(x), layer(x)
    assert torch.equal(result.isfinite(), expected.isfinite())
    assert not result[expected == 0].any()


class Tied(nn.Module):
    def __init__(self, tokens=5000, width=96):
        super().__init__()
        self.table = nn.Embedding(tokens, width)
        self.head = nn.Linear(width, tokens, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        rows = self.table(ids)
        return rows, self.head(rows.tanh())


@pytest.mark.parametrize("options", [{}, {"target": "hip-emu"}], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_large_embedding_is_rounded_like_the_layer_that_is_tied_to_it(dtype, options):
    model, ids = Tied(4100, 40).to(dtype), torch.tensor([[0, 4099, 33]])
    compiled = braze.compile(model, quantize="int4-weights", fallback=False, **options)
    rows, logits = compiled(ids)
    head = braze.compile(model.head, quantize="int4-weights")
    # On AMX, more rows at once would meet weights in bfloat16.
    rounded = torch.cat([head(x.clone()) for x in torch.eye(40, dtype=dtype).split(20)]).T.float()
    assert_close_at_scale(rows.float(), rounded[ids], 1e-5 if dtype == torch.float32 else 1e-2)
    assert 0.01 < relative_error(rows, model.table(ids).float()) < 0.12
    assert relative_error(logits, rows.float().tanh() @ rounded.T) < 0.015
    with pytest.raises(IndexError):
        compiled(ids + 1)


def test_a_feature_that_all_tokens_share_is_kept_exactly():
    model, x = Tied(16400, 32), torch.randn(3, 32)
    model.table.weight[:, 7], x[:, 7] = 1.3, 1000
    actual, expected = braze.compile(model.head, quantize="int4-weights")(x), model.head(x)
    assert (actual - expected).std() < 0.15 * expected.std()
    rows = braze.compile(model, quantize="int4-weights")(torch.tensor([5, 16399]))[0]
    torch.testing.assert_close(rows[:, 7], torch.full((2,), 1.3))


def test_a_small_or_skipped_embedding_stays_as_it_is():
    ids = torch.tensor([1, 99])
    for model, options in ((Tied(100), {}), (Tied(), {"quantize_skip": "table"})):
        rows, _ = braze.compile(model, quantize="int4-weights", **options)(ids)
        assert torch.equal(rows, model.table(ids))


def test_graphs_that_share_packed_weights_follow_their_own_module():
    first, second = Tied(), Tied()
    second.load_state_dict(first.state_dict())
    compiled = [braze.compile(m, quantize="int8-weights", dynamic=False) for m in (first, second)]
    for _ in range(3):
        for fast, model in zip(compiled, (first, second), strict=True):
            for ids in (torch.tensor([7]), torch.tensor([1, 2, 4000])):
                assert relative_error(fast(ids)[1], model(ids)[1]) < 0.02
        first.table.weight.normal_()


def test_released_weights_keep_their_values_their_ties_and_their_changes(tmp_path):
    model, ids = Tied(), torch.tensor([3, 4000])
    model.view = nn.Parameter(model.table.weight[100:].T)
    expected = model(ids)
    compiled = braze.compile(model, quantize="int4-weights")
    before = compiled(ids)
    braze.release_weights(model, tmp_path / "new")
    assert not list((tmp_path / "new").iterdir())
    for _ in range(2):
        torch.testing.assert_close(compiled(ids), before, rtol=0, atol=0)
        torch.testing.assert_close(model(ids), expected, rtol=0, atol=0)
    model.view.neg_()
    assert relative_error(compiled(ids)[0][1], -expected[0][1]) < 0.12
    assert torch.equal(model.table(ids)[1], -expected[0][1])


def test_a_folder_that_cannot_take_the_weights_leaves_them_alone(tmp_path):
    model = Tied()
    address = model.table.weight.data_ptr()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        braze.release_weights(model, tmp_path / "file")
    assert model.table.weight.data_ptr() == address


@pytest.mark.parametrize(
    ("mode", "share"), [("int4-weights", 0.16), ("int8-weights", 0.29), ("int8", 0.27)]
)
def test_an_exported_file_holds_only_the_rounded_weights(mode, share, tmp_path):
    model, path = Tied(), tmp_path / "model.braze"
    model.head = nn.Sequential(nn.Linear(96, 20000), nn.ReLU(), nn.Linear(20000, 70))
    ids = torch.randint(5000, (9,))
    sizes = ({0: torch.export.Dim("tokens")},)
    braze.export(model, (ids,), path, sizes, quantize=mode, target=["cpu", "hip-emu"])
    exact = model.table.weight.nbytes if mode == "int8" else 0
    rounded = sum(x.nbytes for x in model.parameters()) - exact
    assert path.stat().st_size - exact < share * rounded + 2**19
    expected = braze.compile(model, quantize=mode, dynamic=True)(ids)
    assert_close_at_scale(braze.load(path)(ids), expected, 1e-5)
    assert_close_at_scale(braze.load(path, target="hip-emu")(ids), expected, 0.02)
    with pytest.raises(ValueError, match=f"only the weights of quantize=.{mode}"):
        braze.load(path, quantize="none")


class Int4Layer(nn.Module):
    def __init__(self, depth, columns, group, dtype):
        super().__init__()
        codes = torch.randint(16, (columns, depth), dtype=torch.int32)
        self.group = group
        self.packed = nn.Buffer(torch._convert_weight_to_int4pack_for_cpu(codes, 1))
        self.scales_and_zeros = nn.Buffer(torch.randn(depth // group, columns, 2).to(dtype))

    def forward(self, x):
        return torch._weight_int4pack_mm_for_cpu(x, self.packed, self.group, self.scales_and_zeros)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() == "DEFAULT", reason="needs AVX2")
@pytest.mark.parametrize("options", [{}, {"isa": "sse4.2"}, {"target": "hip-emu"}], ids=str)
@pytest.mark.parametrize(
    ("columns", "group", "dtype", "tolerance"),
    [
        (16, 32, torch.float32, 2e-6),
        (176, 128, torch.float32, 2e-6),
        (128, 64, torch.bfloat16, 8e-3),
        (80, 256, torch.float16, 1e-3),
    ],
)
def test_pytorchs_int4_matmul_keeps_its_activations(columns, group, dtype, tolerance, options):
    layer = Int4Layer(256, columns, group, dtype)
    compiled = braze.compile(layer, freeze=True, fallback=False, **options)
    for rows in (1, 20):
        x = torch.randn(rows, 256, dtype=dtype)
        assert_close_at_scale(compiled(x), layer(x), tolerance)


def test_pytorchs_int4_matmul_says_why_it_falls_back():
    report = braze.explain(Int4Layer(64, 16, 32, torch.float32), torch.randn(2, 64))
    (reason,) = report.fallback_reasons.values()
    assert "freeze=True" in reason


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("group", [16, 32, 96])
def test_int8_weights_that_came_in_groups_are_packed(group, has_zeros):
    codes = nn.Parameter(torch.randint(-128, 128, (50, 192), dtype=torch.int8), False)
    scales = nn.Parameter(torch.rand(50, 192 // group, 1))
    zeros = nn.Parameter(torch.randint(-9, 9, scales.shape, dtype=torch.int8), False)

    def fn(x):
        whole = codes.view(50, -1, group).float()
        return F.linear(x, ((whole - zeros.float() if has_zeros else whole) * scales).flatten(1))

    for rows in (1, 9):
        x = torch.randn(rows, 192)
        assert_close_at_scale(braze.compile(fn, freeze=True, fallback=False)(x), fn(x), 2e-6)
    (schedule,) = schedules(fn, x, freeze=True)
    assert ("packed int8" in schedule) == (group % GROUP == 0)
