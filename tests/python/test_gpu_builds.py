"""The ops that CUDA and ROCm builds of PyTorch hand over in place of the CPU's."""

import contextlib
import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import braze
import gpu_builds
from braze._torch.private import overrides, tracing
from eager import assert_close_at_scale, assert_same
from op_checks import randint, randn

aten = torch.ops.aten

pytestmark = pytest.mark.skipif(
    torch.backends.cuda.is_built(), reason="a GPU build has its own kernels for these ops"
)


@pytest.fixture
def build(request):
    with gpu_builds.pretended(getattr(request, "param", "cuda")) as pretended:
        yield pretended


both_builds = pytest.mark.parametrize("build", ["cuda", "rocm"], indirect=True)


def assert_trains_alike(build, model, *args, tolerance=1e-5, **options):
    """Compares results, gradients and buffers with eager on the CPU."""

    def step(module, call):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
        result = call(*inputs)
        leaves = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
        gradients = torch.autograd.grad(result, leaves, randn(*result.shape).to(result.dtype))
        return result, torch.cat([x.flatten() for x in gradients]), list(module.buffers())

    reference = copy.deepcopy(model)
    actual = step(model, build.compile(model, **options))
    assert_close_at_scale(actual, step(reference, reference), tolerance)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
        for norm in (self.stem[1], self.branch[1]):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            norm.num_batches_tracked += 1

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.branch(x)).relu())


@both_builds
@pytest.mark.parametrize("training", [True, False])
def test_resnet_trains_and_keeps_its_running_statistics(build, training):
    assert_trains_alike(build, Residual().train(training), randn(4, 3, 12, 12))
    assert build.ops["native_batch_norm_backward"] == 2


@contextlib.contextmanager
def batch_norm_kept(build):
    """Without the rules that rewrite the vendor's op, which act only where autograd does."""
    op = getattr(aten, build.batch_norm).default
    with (
        mock.patch.multiple(op, py_kernels={}, _dispatch_cache={}),
        mock.patch.object(tracing, "_miopen_batch_norm", lambda usual, *args: usual(*args)),
        torch.no_grad(),
    ):
        yield


@both_builds
def test_resnet_inference_with_the_vendors_batch_norm(build):
    model, x = Residual().eval(), randn(4, 3, 12, 12)
    with batch_norm_kept(build):
        torch.testing.assert_close(build.compile(model)(x), model(x))
    assert build.ops[build.batch_norm] == 2


@both_builds
def test_instance_norm_keeps_its_running_statistics(build):
    for tracks in (True, False):
        norm = nn.InstanceNorm2d(3, affine=True, track_running_stats=tracks)
        assert_trains_alike(build, norm, randn(2, 3, 5, 6))


@both_builds
def test_batch_norm_of_halves_with_float32_weights(build):
    x = randn(4, 3, 5, 6, dtype=torch.float16)
    assert_trains_alike(build, nn.BatchNorm2d(3), x, tolerance=2**-10)


@both_builds
def test_batch_statistics_of_the_vendors_op_are_a_fallback_that_updates_them(build):
    norm, reference, x = nn.BatchNorm2d(3), nn.BatchNorm2d(3), randn(4, 3, 5, 6)
    with batch_norm_kept(build), torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(build.batch_norm, gpu_builds.vendor_batch_norm_on_cpu(build.is_rocm), "CPU")
        torch.testing.assert_close(build.compile(norm, fallback=True)(x), reference(x))
    torch.testing.assert_close(norm.state_dict(), reference.state_dict())
    assert [each.reason for each in build.fallbacks] == [
        "it changes its running statistics in place"
    ]


def test_a_rule_that_an_import_adds_during_tracing_stays(monkeypatch):
    op, key = aten.miopen_batch_norm.default, torch._C.DispatchKey.Autograd
    monkeypatch.setattr(op, "py_kernels", {})
    with overrides.in_dispatcher({(op, torch._C.DispatchKey.AutogradCUDA): print}):
        op.py_impl(key)(print)
    assert op.py_kernels == {key: print}


def test_the_vendors_batch_norm_gradients(build):
    x, gradient, weight = randn(4, 3, 5), randn(4, 3, 5, seed=1), randn(3)
    _, *saved = aten.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)

    def fn(x, gradient, weight, mean, inverse_deviation):
        args = x, gradient, weight, None, None, mean, inverse_deviation, 1e-5
        reserve = x.new_empty(0, dtype=torch.uint8)
        return aten.miopen_batch_norm_backward(*args), aten.cudnn_batch_norm_backward(
            *args, reserve
        )

    expected = aten.native_batch_norm_backward(
        gradient, x, weight, None, None, *saved, True, 1e-5, [True] * 3
    )
    torch.testing.assert_close(build.compile(fn)(x, gradient, weight, *saved), (expected,) * 2)


class Encoder(nn.Module):
    """A layer of BERT."""

    def __init__(self):
        super().__init__()
        self.embedding, self.qkv = nn.Embedding(20, 24), nn.Linear(24, 72)
        self.norm = nn.LayerNorm(24)
        self.feed_forward = nn.Sequential(nn.Linear(24, 32), nn.GELU(), nn.Linear(32, 24))

    def forward(self, ids):
        x = self.embedding(ids)
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 12)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, (ids > 2)[:, None, None], scale=0.4)
        x = self.norm(x + mixed.transpose(1, 2).flatten(2))
        return self.norm(x + self.feed_forward(x))


class Decoder(nn.Module):
    """A layer of Llama."""

    def __init__(self):
        super().__init__()
        self.embedding, self.qkv = nn.Embedding(20, 24), nn.Linear(24, 48, bias=False)
        self.norm = nn.RMSNorm(24, 1e-6)
        self.up, self.down = nn.Linear(24, 64, bias=False), nn.Linear(32, 24, bias=False)
        nn.init.normal_(self.norm.weight)

    def forward(self, ids):
        x = self.embedding(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (8, 6)).transpose(1, 2).split([4, 2, 2], 1)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        gate, value = self.up(self.norm(x)).chunk(2, 2)
        return x + self.down(F.silu(gate) * value)


@pytest.mark.parametrize(
    ("build", "layer", "kernel"),
    [
        ("cuda", Encoder, "cudnn"),
        ("cuda", Decoder, "cudnn"),
        ("rocm", Encoder, "efficient"),
        ("rocm", Decoder, "flash"),
    ],
    indirect=["build"],
)
def test_transformer_inference(build, layer, kernel):
    model, ids = layer(), randint(0, 20, 2, 11)
    with torch.no_grad():
        assert_close_at_scale(build.compile(model)(ids), model(ids), 1e-5)
    assert build.ops[f"_scaled_dot_product_{kernel}_attention"] == 1
    assert build.ops["_fused_rms_norm"] == (2 if layer is Decoder else 0)


@pytest.mark.parametrize(
    ("build", "layer"), [("cuda", Encoder), ("rocm", Decoder)], indirect=["build"]
)
def test_transformer_training(build, layer):
    assert_trains_alike(build, layer(), randint(0, 20, 2, 11))
    assert build.ops["attention_backward"] == 1
    assert build.ops["_fused_rms_norm_backward"] == (2 if layer is Decoder else 0)


@pytest.mark.parametrize(
    ("dtype", "has_weight", "tolerance"),
    [(torch.float64, False, 1e-12), (torch.bfloat16, True, 2**-7)],
)
def test_rms_norm_over_two_axes_with_the_usual_epsilon(build, dtype, has_weight, tolerance):
    norm = nn.RMSNorm((4, 5), elementwise_affine=has_weight, dtype=dtype)
    x = (
        randn(3, 4, 5, dtype=dtype)
        * torch.finfo(torch.promote_types(dtype, torch.float32)).eps ** 0.5
    )
    assert_trains_alike(build, norm, x, tolerance=tolerance, dynamic=True)
    assert build.ops["_fused_rms_norm"] == build.ops["_fused_rms_norm_backward"] == 1


class Function(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.forward = fn


def test_ops_whose_side_results_or_dtypes_differ(build):
    """Softmax widens as it goes, layer norm's statistics are float32, and no buffer is kept."""

    def fn(x):
        weights = F.softmax(x, 1, dtype=torch.float32) + F.log_softmax(x, 0, dtype=torch.float32)
        return weights + F.layer_norm(x, [7]) + F.logsigmoid(x)

    assert_trains_alike(build, Function(fn), randn(5, 7, dtype=torch.float16), tolerance=2**-9)
    assert build.ops["_softmax_backward_data"] == build.ops["log_sigmoid_backward"] == 1


class Steps(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        state = self.cell(x[1], self.cell(x[0]))
        return state[0] if isinstance(state, tuple) else state


@pytest.mark.parametrize(
    ("cell", "name", "bias"),
    [(nn.LSTMCell, "lstm", True), (nn.GRUCell, "gru", True), (nn.GRUCell, "gru", False)],
)
def test_recurrent_cells(build, cell, name, bias):
    """PyTorch cannot trace a GPU's LSTM cell that has no bias."""
    assert_trains_alike(build, Steps(cell(4, 5, bias)), randn(2, 3, 4))
    assert sum(n for op, n in build.ops.items() if op.startswith(f"_thnn_fused_{name}_cell")) == 4


def test_cudnn_grid_sampler(build):
    def fn(x, theta):
        grid = F.affine_grid(theta, [2, 3, 4, 7], align_corners=True)
        return F.grid_sample(x, grid, align_corners=True)

    assert_same(build.compile(fn), fn, randn(2, 3, 5, 6), randn(2, 2, 3))
    assert build.ops["cudnn_grid_sampler"] == 1


def test_matmuls_of_halves_with_float32_results(build):
    def fn(a, b, c, **wide):
        return (
            torch.mm(a[0], b[0], **wide),
            torch.bmm(a, b, **wide),
            torch.addmm(c[0].to(a.dtype), a[0], b[0], **wide, beta=0.5, alpha=2),
            torch.addmm(c[0], a[0], b[0], **wide, beta=0),
        )

    a, b, c = (randn(2, *shape, dtype=torch.bfloat16) for shape in ((3, 9), (9, 4), (3, 4)))
    actual = build.compile(fn)(a, b, c.float(), out_dtype=torch.float32)
    torch.testing.assert_close(actual, fn(a.float(), b.float(), c.float()))


def test_the_gelu_fused_into_a_matmul_is_approximate(build):
    def fn(bias, a, b):
        return aten._addmm_activation(bias, a, b, use_gelu=True)

    bias, a, b = randn(40), randn(9, 4), randn(4, 40)
    expected = F.gelu(a @ b + bias, approximate="tanh")
    torch.testing.assert_close(build.compile(fn)(bias, a, b), expected)


def test_the_fused_encoder_layer_has_that_gelu_too(build):
    layer = nn.TransformerEncoderLayer(8, 2, 64, 0.0, "gelu", batch_first=True).eval()
    nn.init.normal_(layer.linear1.weight)
    reference, x = copy.deepcopy(layer), randn(2, 5, 8)
    reference.activation = nn.GELU("tanh")
    with torch.no_grad():
        torch.testing.assert_close(build.compile(layer)(x), reference.train()(x))
    assert build.ops["_transformer_encoder_layer_fwd"] == 1


def test_a_number_added_to_halves_is_not_rounded_first(build):
    def fn(x):
        return x + 70000, x - 0.1, 1.0001 - x

    x = torch.tensor([-60000, 0.1, 1], dtype=torch.float16)
    expected = tuple(each.half() for each in fn(x.float()))
    torch.testing.assert_close(build.compile(fn)(x), expected, rtol=0, atol=0)


def test_nearest_upsampling_follows_the_factor_where_the_size_doubles(build):
    x = randn(1, 2, 4, 4).requires_grad_()
    result = build.compile(lambda x: F.interpolate(x, scale_factor=(1.2, 2.2)))(x)
    columns = (torch.arange(8) / 2.2).long()
    assert torch.equal(result, x[..., columns])
    [gradient] = torch.autograd.grad(result.sum(), x)
    uses = (torch.arange(4) / 1.2).long().bincount(minlength=4)[:, None] * columns.bincount()
    assert torch.equal(gradient, uses.float().expand_as(x))


def test_embedding_bag_counts_every_bag_and_marks_empty_ones(build):
    def fn(*args):
        return [aten._embedding_bag(*args, False, mode) for mode in (0, 2)]

    args = randn(6, 3), torch.tensor([4, 1, 5]), torch.tensor([0, 2, 2])
    summed, largest = build.compile(fn)(*args)
    on_cpu = fn(*args)
    torch.testing.assert_close((summed[0], largest[0]), (on_cpu[0][0], on_cpu[1][0]))
    assert [each.tolist() for each in summed[1:]] == [[0, 0, 2], [2, 0, 1], []]
    assert largest[3].tolist() == [on_cpu[1][3][0].tolist(), [-1] * 3, [5] * 3]


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_embedding_bag_trains(build, mode):
    bag = nn.EmbeddingBag(6, 3, mode=mode, include_last_offset=True)
    assert_trains_alike(build, bag, torch.tensor([4, 1, 5, 4]), torch.tensor([0, 2, 2, 4]))


def test_the_older_dropout_ops():
    def fn(x):
        result, mask = aten._fused_dropout(x, 0.75)
        return result, mask, aten._masked_scale(x, mask, 1 / 0.75)

    x = randn(4000)
    result, mask, again = braze.compile(fn, fallback=False)(x)
    torch.testing.assert_close((result, again), (x * mask / 0.75,) * 2)
    assert 0.7 < mask.float().mean() < 0.8
