"""Kernels generated from loop nests, at sizes that reach each way of scheduling them."""

import pytest
import torch
import torch.nn.functional as F

import braze
from eager import assert_same
from op_checks import NAN, SPECIAL, randint, randn

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
one_architecture = pytest.mark.architectures("gfx942")
both_vendors = pytest.mark.architectures("gfx942", "sm_90")


@pytest.mark.parametrize(
    ("dtype", "lanes"), [(torch.float32, 4), (torch.bfloat16, 8), (torch.float16, 8)]
)
@both_vendors
def test_pointwise_takes_128_bits_at_a_time_with_ragged_and_unaligned_rows(place, dtype, lanes):
    x, bias = randn(37, 71, dtype=dtype)[:, 1:], randn(70, dtype=dtype)
    place.check(
        lambda x, b: torch.relu(x * b) + 1, x, bias, uses=[f"{lanes} elements"], rtol=0, atol=0
    )


def test_rows_of_any_length_are_reduced(place):
    def fn(*rows):
        return [(x.softmax(-1), x.argmax(-1), F.layer_norm(x, x.shape[-1:])) for x in rows]

    # A part of a wave, a wave, several, registers used up, LDS used up.
    lengths = [3, 20, 130, 1001, 6000, 16000]
    place.check(
        fn, *(randn(5, n) for n in lengths), uses=["256 for each row", "512 for each row"], **CLOSE
    )


def test_one_kernel_serves_rows_in_lds_and_in_scratch_memory(place):
    def fn(x):
        return x.softmax(-1)

    compiled = place.check(fn, randn(9, 300), dynamic=True)
    graphs = braze.stats()["graphs_compiled"]
    for shape in [(2, 2), (700, 9), (3, 9001)]:
        assert_same(compiled, fn, randn(*shape))
    assert braze.stats()["graphs_compiled"] == graphs


@one_architecture
def test_blocks_with_rows_in_scratch_memory_do_several_rounds(place):
    x = randn(2100, 8200)
    place.check(lambda x: x.softmax(-1), x)


@both_vendors
@pytest.mark.parametrize("length", [32000, 50257])
def test_a_few_long_rows_are_shared_among_many_blocks(place, length):
    def fn(x):
        return x.softmax(-1), x.log_softmax(-1), x.argmax(-1)

    x = randn(3, length)
    x[0, : length // 2] = -torch.inf
    place.check(fn, x)
    assert len(place.explain(lambda x: x.softmax(-1), x).kernels) > 2


def test_columns_are_reduced(place):
    def fn(x, y):
        return x.sum(0), x.amax(0), x.var(0), x.softmax(0), y.sum((0, 2)), y.prod(1), (y > 2).any(1)

    place.check(fn, randn(300, 101), randn(20, 6, 50), uses=["for each column"], **CLOSE)


def test_long_reductions_are_split_and_do_not_drift(place):
    x = torch.full((1_000_003,), 0.1)
    assert len(place.explain(torch.sum, x).kernels) > 1
    total = place.compile(torch.sum)(x)
    torch.testing.assert_close(total, x.double().sum().float(), rtol=3e-7, atol=0)
    place.check(lambda x: (x.sum(0), x.argmin()), randint(-99, 99, 3000, 100))


@one_architecture
def test_a_long_sum_in_one_thread_does_not_drift(place):
    compiled = place.compile(lambda x: x.sum(0), dynamic=True)
    compiled(torch.ones(3, 2))
    x = torch.full((300_000, 2), 0.1)
    torch.testing.assert_close(compiled(x), x.double().sum(0).float(), rtol=1e-6, atol=0)


def test_scans(place):
    def fn(x, n):
        return (
            x.cumsum(1),
            x.cumsum(0),
            x.logcumsumexp(1),
            x.cummax(1),
            n.cumsum(1),
            x[:, :20].cumsum(1),
        )

    place.check(fn, randn(11, 1300), randint(-9, 9, 3, 70), uses=["scanned together"], **CLOSE)


@both_vendors
def test_a_few_long_scans_are_done_in_chunks(place):
    def fn(x, n):
        return x.cumsum(1), x.logcumsumexp(1), x.cummax(1), n.cumsum(0), n.flatten().cumsum(0)

    place.check(fn, randn(2, 20011), randint(-9, 9, 4096, 5), **CLOSE)
    assert len(place.explain(lambda n: n.cumsum(0), randint(-9, 9, 32768)).kernels) == 3


@one_architecture
def test_one_chunked_scan_serves_every_length(place):
    def fn(n):
        return n.cumsum(1)

    compiled = place.check(fn, randint(-9, 9, 2, 20000), dynamic=True)
    graphs = braze.stats()["graphs_compiled"]
    for shape in [(3, 2), (2, 2048), (2, 70001)]:
        assert_same(compiled, fn, randint(-9, 9, *shape))
    assert braze.stats()["graphs_compiled"] == graphs


@pytest.mark.parametrize("dynamic", [False, True])
@one_architecture
def test_transposes_go_through_lds(place, dynamic):
    def fn(a, b, images):
        return a + b.t(), a.bfloat16().t().contiguous(), images.permute(0, 2, 3, 1).contiguous()

    args = randn(100, 70), randn(70, 100), randn(2, 33, 5, 9)
    place.check(fn, *args, dynamic=dynamic, uses=["transposed in LDS"], rtol=0, atol=0)
    halves = randn(300, 260, dtype=torch.float16), randn(260, 300, dtype=torch.float16)
    place.check(lambda a, b: a + b.t(), *halves, dynamic=dynamic, rtol=0, atol=0)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.int64, torch.int16, torch.uint8]
)
@one_architecture
def test_long_scatters_combine_atomically(place, dtype):
    def fn(base, index, values):
        return base.index_add(0, index, values), base.scatter_reduce(0, index, values, "amax")

    args = (
        randint(0, 9, 21, dtype=dtype),
        randint(0, 21, 900),
        randint(0, 99, 900, dtype=dtype, seed=1),
    )
    place.check(fn, *args, uses=["with atomics"], rtol=0, atol=0)


@one_architecture
def test_deterministic_scatters_add_floats_in_eagers_order(place):
    def fn(base, index, values):
        return base.index_add(0, index, values), base.long().index_add(0, index, index)

    args = torch.zeros(7), randint(0, 7, 900), randn(900) * torch.logspace(0, 6, 900)
    for seed in (1, 2):
        result = place.compile(fn, deterministic=True, emulator_seed=seed)(*args)
        torch.testing.assert_close(result, fn(*args), rtol=0, atol=0)
    kernels = place.explain(fn, *args, deterministic=True).kernels
    assert sum("with atomics" in kernel.schedule for kernel in kernels) == 1


def test_the_last_write_to_an_element_wins(place):
    index, values = randint(0, 20, 700), randn(700, 3)
    expected = torch.zeros(20, 3)
    for row, value in zip(index, values, strict=True):
        expected[row] = value
    put = place.compile(lambda x, i, v: x.index_put((i,), v))
    assert torch.equal(put(torch.zeros(20, 3), index, values), expected)


def test_gathers_and_a_cache_that_is_updated_in_place(place):
    def fn(table, cache, index):
        cache.index_copy_(1, index[:2], table[index[:2]].expand(3, 2, 64))
        return F.embedding(index, table), table.gather(1, index.expand(50, -1))

    place.check(fn, randn(50, 64), randn(3, 50, 64), torch.randperm(50))


@pytest.mark.parametrize("length", [1, 7, 33, 1000, 4097, 20000])
@one_architecture
def test_sorting_is_stable(place, length):
    x = randint(0, 9, 3, length).float()
    x[:, ::7] = NAN
    x[:, 1::5] *= -1

    def fn(x):
        return (
            x.sort(stable=True),
            x.t().sort(dim=0, descending=True, stable=True),
            x.topk(1).values,
        )

    place.check(fn, x)


@both_vendors
def test_each_dtype_is_sorted_by_value(place):
    def fn(*rows):
        return [(x.sort(stable=True), x.sort(descending=True, stable=True)) for x in rows]

    wide = randint(-(2**63), 2**63 - 1, 2, 2500)
    floats = torch.cat([randn(2, 300), torch.tensor([SPECIAL] * 2)], 1)
    integers = [wide.to(dtype) for dtype in (torch.int32, torch.int8, torch.uint8)]
    place.check(fn, wide, *integers, wide > 0, floats.double(), floats.half(), rtol=0, atol=0)


@one_architecture
def test_top_k_of_any_length(place):
    def fn(x, k):
        return x.topk(k), x.topk(k, largest=False)

    # One selection, two, a merge that is cut short, and one tile.
    compiled = place.compile(fn, dynamic=True)
    for length, k in [(30000, 50), (25000, 1000), (9000, 3000), (100, 100), (4097, 2)]:
        assert_same(compiled, fn, torch.randperm(2 * length).view(2, length).float(), k)


@one_architecture
def test_random_streams_are_those_of_the_cpu(place):
    if place.device != "cpu":
        pytest.skip("on a GPU, the seed comes from its own generator")

    def fn(x):
        return torch.rand_like(x), F.dropout(x, 0.3), torch.randint(1000, x.shape)

    torch.manual_seed(1)
    expected = braze.compile(fn, target="cpu")(randn(50, 41))
    torch.manual_seed(1)
    torch.testing.assert_close(place.compile(fn)(randn(50, 41)), expected, rtol=0, atol=0)


@one_architecture
def test_a_bad_index_raises_and_leaves_the_input_alone(place):
    def fn(x, index):
        x[index] = 7.0

    compiled = braze.compile(fn, fallback=False, target=place.target)
    x, good, bad = place.move((torch.zeros(5), torch.tensor([1]), torch.tensor([5])))
    with pytest.raises(IndexError):
        compiled(x, bad)
    assert x.cpu().count_nonzero() == 0
    compiled(x, good)
    assert x.tolist() == [0, 7, 0, 0, 0]


@both_vendors
def test_the_only_call_with_a_bad_index_raises(place):
    def fn(table, index):
        return F.embedding(index, table).softmax(-1)

    with pytest.raises(IndexError):
        place.compile(fn)(randn(5, 8), torch.tensor([1, 5]))


@pytest.mark.architectures("sm_90")
def test_tensors_may_start_at_any_address(place):
    def fn(x, y, out):
        out += x * y
        return x @ y.t(), F.scaled_dot_product_attention(*[x[None, None]] * 3)

    compiled = braze.compile(fn, dynamic=False, **place.options())
    for offset in (0, 1, 2):
        memory = randn(3 * 40 * 64 + 2)
        args, moved = (
            whole[offset : offset + 3 * 40 * 64].view(3, 40, 64)
            for whole in (memory, place.move(memory.clone()))
        )
        results = compiled(*moved)
        torch.testing.assert_close(
            [x.cpu() for x in (*results, moved)], [*fn(*args), args], **CLOSE
        )


@one_architecture
def test_fallbacks_run_between_kernels_and_verify_accepts_them(place):
    def fn(x):
        return (
            torch.linalg.inv(x * 2 + 9 * torch.eye(6, device=x.device)).relu() + x.nonzero().sum()
        )

    compiled = braze.compile(fn, target=place.target, verify=True, profile=True)
    torch.testing.assert_close(compiled(place.move(randn(6, 6))).cpu(), fn(randn(6, 6)))


@one_architecture
def test_a_call_can_be_captured_in_a_graph(place):
    if place.device == "cpu":
        pytest.skip("the emulator has no streams")
    compiled = braze.compile(lambda x: (x @ x.t()).softmax(-1), fallback=False)
    x = place.move(randn(40, 30))
    compiled(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(x)
    x.mul_(0.5)
    graph.replay()
    torch.testing.assert_close(result, (x @ x.t()).softmax(-1), **CLOSE)


def test_results_do_not_depend_on_the_order_of_threads():
    def fn(x):
        return (x @ x.t()).softmax(-1).cumsum(-1)

    results = [
        braze.compile(fn, target="hip-emu", emulator_seed=seed)(randn(300, 20))
        for seed in (0, 1, 2)
    ]
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


@both_vendors
def test_threads_past_the_end_of_a_scan_check_no_index(place):
    def fn(table, steps):
        return table[steps.cumsum(0)]

    place.check(fn, randn(6), torch.tensor([0, 1, 1, 1, 2]), rtol=0, atol=0)
