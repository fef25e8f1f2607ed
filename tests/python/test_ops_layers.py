import pytest
import torch
import torch.nn.functional as F
from torch import nn

from op_checks import INF, NAN, check, randint, randn

# Sums of a few hundred products, in another order than eager's.
PRODUCTS = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
def test_matmuls(dtype):
    cases = [
        lambda a, b: (a @ b, a[0] @ b[0], a[0] @ b[0, :, 0], a[0, 0] @ b[0, :, 0]),
        lambda a, b: (b[0, 0].addmm(a[0], b[0], beta=2, alpha=3), b[0, :1].baddbmm(a, b)),
        lambda a, b: (b[0, 0].addbmm(a, b), a[0, :, 0].addmv(a[0], a[1, 0])),
    ]
    check(cases, randint(-9, 9, 2, 5, 7, dtype=dtype), randint(-9, 9, 2, 7, 3, dtype=dtype, seed=1))


def test_distances_and_a_zero_beta():
    cases = [
        lambda x: torch.full((7, 7), NAN).addmm(x, x.t(), beta=0),
        lambda x: (torch.cdist(x, x[:3] + 1), torch.cdist(x, x, 1), F.pdist(x), F.pdist(x, INF)),
    ]
    check(cases, randn(7, 5))


@pytest.mark.parametrize(
    ("dtype", "dynamic"), [(torch.float32, False), (torch.float32, True), (torch.float64, False)]
)
def test_convolutions_and_their_gradients(dtype, dynamic):
    cases = [
        lambda x, w, b: F.conv2d(x, w, b, stride=2, padding=(1, 0), groups=2),
        lambda x, w, b: F.conv1d(x[:, :2, 0], w[:, :, 0], dilation=2),
        lambda x, w, b: F.conv_transpose2d(x, w[:4], None, 2, 1, (1, 0), groups=2),
        lambda x, w, b: F.conv3d(x[:, None], w[:, None], b, padding=1),
    ]
    args = randn(2, 4, 8, 9), randn(6, 2, 3, 3, seed=1), randn(6, seed=2)
    check(cases, *(x.to(dtype) for x in args), dynamic=dynamic, backward=True, **PRODUCTS)


@pytest.mark.parametrize("dynamic", [False, True])
def test_pooling_and_its_gradients(dynamic):
    cases = [
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        lambda x: F.max_pool3d(x, 2, 1, dilation=(1, 2, 2), return_indices=True),
        lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 4, 3, 1, ceil_mode=True)),
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.avg_pool3d(x, 2, divisor_override=3),
        lambda x: (F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_avg_pool3d(x, (2, 11, 4))),
        lambda x: F.adaptive_max_pool2d(x.transpose(2, 3), 3, return_indices=True),
        lambda x: F.unfold(x, (2, 3), 2, 1, 2),
    ]
    check(cases, randn(2, 3, 9, 8), dynamic=dynamic, backward=True)


def test_max_pooling_with_ties_and_nan():
    x = randint(0, 3, 1, 2, 6, 6).float()
    x[0, 0, :2, 1] = NAN
    x[0, 1, :3] = -INF
    cases = [
        lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    ]
    check(cases, x, exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolation_and_its_gradients(dynamic):
    cases = [
        lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (7, 3))),
        lambda x: F.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
        lambda x: F.interpolate(x[0], 13, mode="linear", align_corners=True),
        lambda x: F.interpolate(x, scale_factor=(0.6, 2.3), mode="bilinear"),
        lambda x: F.interpolate(x, (9, 4), mode="bicubic"),
        lambda x: F.interpolate(x[None], (2, 8, 6), mode="trilinear"),
    ]
    check(cases, randn(2, 3, 5, 6), dynamic=dynamic, backward=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolation_by_a_factor_that_rounds_to_a_simple_one(dynamic):
    cases = [
        lambda x: (F.interpolate(x, scale_factor=1.05), F.interpolate(x, scale_factor=2.1)),
        lambda x: (F.interpolate(x[0], None, 2.1), F.interpolate(x[None], None, 2.1)),
        lambda x: F.interpolate(x, scale_factor=(2.1, 20)),
        lambda x: F.interpolate(x.contiguous(memory_format=torch.channels_last), None, (2.1, 20)),
        lambda x: F.interpolate(x, scale_factor=2.1, mode="nearest-exact"),
        lambda x: F.interpolate(x, scale_factor=1.05, mode="bilinear"),
        lambda x: F.interpolate(x, scale_factor=1.05, mode="bicubic"),
        lambda x: F.interpolate(x, scale_factor=(1.05, 2), mode="bicubic"),
    ]
    check(cases, randn(2, 4, 9, 7), dynamic=dynamic, backward=not dynamic)


def test_antialiased_interpolation():
    cases = [
        lambda x: F.interpolate(x, (5, 23), mode="bilinear", antialias=True),
        lambda x: F.interpolate(x, scale_factor=0.4, mode="bicubic", antialias=True),
    ]
    check(cases, randn(2, 3, 17, 14))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sampling(padding):
    cases = [
        lambda x, g: F.grid_sample(x, g[..., :2], "bilinear", padding, False),
        lambda x, g: F.grid_sample(x, g[..., :2], "nearest", padding, True),
        lambda x, g: F.grid_sample(x, g[..., :2], "bicubic", padding, True),
        lambda x, g: F.grid_sample(x[:, None], g[:, None], "bilinear", padding, False),
    ]
    check(cases, randn(2, 3, 5, 6), randn(2, 4, 7, 3, seed=1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention_and_its_gradients(dtype):
    attend = F.scaled_dot_product_attention
    cases = [
        lambda q, k, v, m: attend(q, k, v, is_causal=True),
        lambda q, k, v, m: attend(q, k, v, m, scale=0.3),
        lambda q, k, v, m: attend(q, k[:, :2], v[:, :2], enable_gqa=True),
        lambda q, k, v, m: attend(q[0], k[0], v[0], m),
    ]
    mask = randn(5, 7) > 0
    mask[2] = False
    q, k, v = (randn(2, 4, n, 8, dtype=dtype, seed=s) for s, n in enumerate((5, 7, 7)))
    check(cases, q, k, v, mask, backward=True, **PRODUCTS)


@torch.no_grad()
def test_fused_transformer_layers():
    torch.manual_seed(0)
    post = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True).eval()
    pre = nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu", batch_first=True, norm_first=True).eval()
    cases = [
        lambda x, padding: (post(x), pre(x, src_key_padding_mask=padding)),
        lambda x, padding: post(x, torch.ones(5, 5).triu(1) > 0),
        lambda x, padding: post.self_attn(x, x, x, padding),
    ]
    check(cases, randn(3, 5, 16), torch.arange(5) > torch.tensor([[4], [2], [0]]), **PRODUCTS)
