import pytest
import torch
import torch.nn.functional as F

from op_checks import check, compile_natively, randint, randn


@pytest.mark.parametrize("dynamic", [False, True])
def test_reads(dynamic):
    cases = [
        lambda x, i: (x[i - 2], x[:, i, i[0]], x[i, :, i - 4], x[..., i[0, :1]]),
        lambda x, i: (x.index_select(1, i[0].int()), x[0].gather(1, i), x.take(i - 9)),
        lambda x, i: F.embedding(i, x[0]),
        lambda x, i: x[:4].repeat_interleave(torch.arange(4), 0, output_size=6),
    ]
    check(cases, randn(4, 5, 7), randint(0, 4, 3, 6), dynamic=dynamic, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_writes(dtype):
    def masked(x, i, u):
        x = x.clone()
        x[x > 3] = 1
        x[x[:, 0] > 0] = u[0]
        return x

    cases = [
        lambda x, i, u: (x.index_put((i[:, 0] - 2,), u), x.index_put((i, i[0]), u, True)),
        lambda x, i, u: (x.scatter(0, i, u), x.scatter(1, i[:, :2], 5), x.scatter_add(0, i, u)),
        lambda x, i, u: [x.scatter_reduce(0, i, u, how) for how in ("prod", "mean", "amax")],
        lambda x, i, u: [
            x.scatter_reduce(0, i, u, r, include_self=False) for r in ("mean", "amin")
        ],
        lambda x, i, u: (x.index_add(0, i[:, 0], u, alpha=2), x.index_fill(1, i[0] - 1, 3)),
        lambda x, i, u: (x.index_copy(0, i[:1, 0], u[:1]), x.put(i, u, True)),
        lambda x, i, u: x.masked_scatter(x > 4, u),
        masked,
    ]
    x, update = randint(-9, 9, 5, 7, dtype=dtype), randint(-9, 9, 3, 7, dtype=dtype, seed=1)
    check(cases, x, randint(0, 5, 3, 7, seed=2), update)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embeddings_and_their_gradients(mode):
    cases = [
        lambda w, i, o: F.embedding_bag(i, w, mode=mode),
        lambda w, i, o: F.embedding_bag(i.flatten(), w, o, mode=mode, padding_idx=2),
        lambda w, i, o: F.embedding_bag(i.flatten(), w, o, mode=mode, include_last_offset=True),
        lambda w, i, o: F.embedding(i, w, padding_idx=1, scale_grad_by_freq=mode == "mean"),
    ]
    check(cases, randn(6, 11), randint(0, 6, 4, 3), torch.tensor([0, 2, 2, 7, 12]), backward=True)


def test_embedding_renormalizes_only_the_rows_it_reads():
    def look_up(w, i):
        w = w.clone()
        return F.embedding(i, w, max_norm=2.0), w

    check([look_up], randn(9, 5), randint(0, 6, 2, 4))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x[i],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.gather(0, i[None]),
        lambda x, i: x.scatter(0, i[None], 1.0),
        lambda x, i: x.index_add(0, i, x[:2]),
        lambda x, i: x.index_copy(0, i, x[:2]),
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.embedding_bag(i[None], x),
        lambda x, i: F.nll_loss(x[:2], i),
        lambda x, i: F.cross_entropy(x[:2], i, label_smoothing=0.1),
        lambda x, i: F.multi_margin_loss(x[:2], i),
        lambda x, i: F.one_hot(i, 4),
        lambda x, i: x.take(i * 4),
        lambda x, i: x.index_fill(0, i, 1.0),
        lambda x, i: x.scatter_reduce(0, i[None], x, "mean"),
        lambda x, i: F.binary_cross_entropy(i / 3.5, x[0, :2].sigmoid()),
        lambda x, i: 7 // (i - 4),
    ],
)
def test_a_fault_raises_what_eager_raises(fn):
    x, good, bad = randn(4, 4), torch.tensor([1, 3]), torch.tensor([1, 4])
    with pytest.raises((IndexError, RuntimeError)) as eager:
        fn(x, bad)
    compiled = compile_natively(fn)
    torch.testing.assert_close(compiled(x, good), fn(x, good))
    with pytest.raises(eager.type):
        compiled(x, bad)
    torch.testing.assert_close(compiled(x, good), fn(x, good))
