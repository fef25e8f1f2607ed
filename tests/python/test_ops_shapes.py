import pytest
import torch
import torch.nn.functional as F

from op_checks import check, randn

both_shape_modes = pytest.mark.parametrize("dynamic", [False, True])


@both_shape_modes
def test_views(dynamic):
    cases = [
        lambda x: x.permute(2, 0, 1).reshape(-1, x.shape[1]) + 1,
        lambda x: (x[1:, ::2, -3:] + 1, x[-99:99, 4:2] + 1, x[-1, None, 2].squeeze() + 1),
        lambda x: (x.diagonal(1, 2, 0) + 1, x.diagonal(-2, 1, 2) + 1, x.unfold(2, 3, 2) + 1),
        lambda x: [part + 1 for part in (*x.chunk(2, 2), *x[:3].split([1, 2]))],
        lambda x: (x[:, :1].expand_as(x) + 1, x.view(torch.int32) + 1, x[0].t() + 1),
    ]
    check(cases, randn(4, 5, 7), dynamic=dynamic, exact=True)


def test_as_strided_sees_the_whole_storage():
    cases = [
        lambda x: x.as_strided((3, 4), (2, 3), 1) + 1,
        lambda x: (x * 2)[1:, ::3].as_strided((3, 5), (6, 1)) + 1,
        lambda x: (x.t() * 2).as_strided((9,), (2,)) + 1,
        lambda x: x.as_strided_scatter(x[:2, :3] * 2, (2, 3), (7, 2), 1),
    ]
    check(cases, randn(5, 6), exact=True)


@both_shape_modes
def test_rearranging(dynamic):
    cases = [
        lambda x: (torch.cat((x, x[:, :2] * 2, x[:, :0]), 1), torch.stack((x, -x), -1)),
        lambda x: (x.flip(0, 2), x.roll((2, -9), (1, 2)), x.roll(3), x.repeat(2, 1, 2, 1)),
        lambda x: (x.tril(1), x.triu(-1), x[0].diag_embed(1)),
        lambda x: (F.pad(x, (2, -1, 0, 3), value=1.5), F.pad(x, (2, 3, 1, 0), "reflect")),
        lambda x: (F.pad(x, (4, -1), "replicate"), F.pad(x, (1, 2), "circular")),
        lambda x: (x.slice_scatter(x[:, :2] * 2, 1, 1, 4, 2), x.select_scatter(-x[0], 0, -1)),
        lambda x: x.diagonal_scatter(x.diagonal(1) * 2, 1),
    ]
    check(cases, randn(4, 5, 7), dynamic=dynamic, exact=True)


def test_gradients_of_views_and_padding():
    cases = [
        lambda x: (x[1:3] * 2, x[:, 1::2] * 2, x[-1] * 2, x.diagonal(1) * 2),
        lambda x: (x.unfold(1, 3, 1) * 2, F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)),
        lambda x: (F.pad(x, (2, 3, 1, 0), "reflect"), F.pad(x, (4, -1), "replicate")),
    ]
    check(cases, randn(4, 6, 8), backward=True)


@both_shape_modes
def test_creation(dynamic):
    cases = [
        lambda x: (torch.zeros_like(x), x.new_ones(3, dtype=torch.bool), torch.full(x.shape, 7)),
        lambda x: (torch.arange(len(x)), torch.arange(9, -len(x), -2), torch.arange(0.5, 3, 0.3)),
        lambda x: (torch.linspace(-1, 2, 7), torch.linspace(0, 9, 4, dtype=torch.int32)),
        lambda x: (torch.logspace(0, 2, 5), torch.eye(len(x), 3), x.clone().fill_(x[0, 0])),
        lambda x: (x.long(), x.bool(), x.double(), x.half(), x.clone().copy_(x[0].int())),
    ]
    check(cases, randn(5, 7) * 9, dynamic=dynamic)
