"""Unusual tensors, numbers and modes, through each kind of step."""

import copy

import pytest
import torch
import torch.nn.functional as F

import braze
from eager import assert_same, check


def unaligned(x):
    memory = bytearray(x.nbytes + 1)
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape).copy_(x)


def every_step(x):
    return (
        x.sin() * x,
        x.softmax(1),
        x.sum((0, 2)),
        x.cumsum(-1),
        x @ x.mT,
        F.conv2d(x, x.new_ones(5, 3, 3, 3), padding=1),
        F.conv2d(x, x.new_ones(3, 1, 3, 3), groups=3),
        F.max_pool2d(x, 2),
        F.scaled_dot_product_attention(x, x, x),
        x.sort(-1).values,
        torch.cat([x, x], 1),
    )


LAYOUTS = {
    "offset": lambda: torch.randn(3, 4, 10, 21)[1:, 1:, 1:, 2:],
    "expanded": lambda: torch.randn(3, 1, 19).expand(2, 3, 9, 19),
    "overlapping": lambda: torch.randn(2, 3, 35).unfold(2, 19, 2),
    "channels last": lambda: torch.randn(2, 3, 9, 19).to(memory_format=torch.channels_last),
    "empty": lambda: torch.randn(0, 3, 9, 19),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    check(every_step, LAYOUTS[layout](), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_memory_that_is_not_aligned_to_its_elements(dtype):
    x = torch.randn(2, 3, 9, 19, dtype=dtype)
    results = braze.compile(every_step, fallback=False)(unaligned(x))
    torch.testing.assert_close(results, every_step(x), rtol=1e-4, atol=1e-4)
    changed = unaligned(x)
    braze.compile(lambda x: x.mul_(2), fallback=False)(changed)
    assert torch.equal(changed, x * 2)


def test_zero_dimensional_tensors():
    def fn(a, i, x):
        return a.softmax(0), a.cumsum(0), a.sort(), a.argmax(), x * i * a, x.half() * a, a.add_(i)

    check(fn, torch.tensor(1.5), torch.tensor(2), torch.randn(4, 3))


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_wide_unsigned_integers(dtype):
    def fn(x, y):
        return (
            *(x.to(other) for other in (torch.float32, torch.float64, torch.int64, torch.bool)),
            *(x == y, x * y, x ^ y, x & 0xFF0, x * 0.5, torch.cat([x, y]), x.t().contiguous()),
            *(x.sort().values, x.long().to(dtype), torch.full_like(x, 65535)),
        )

    x, y = torch.randint(-(2**63), 2**63 - 1, (2, 3, 37)).to(dtype)
    check(fn, x, y, rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, s: (x * s, s - x, x / s, s / x, x > s, x.long() * s, x.half() + s),
        lambda x, s: (x.clamp(max=s), x.masked_fill(x > 0, s), torch.full_like(x, s), x.abs() ** s),
        lambda x, s: (x * (s / 3), x + (s // 2), x * abs(s) ** 0.5, x * max(s, 1)),
        lambda x, s: (x * int(s), x * round(s), x * float(s), x + (s > 2), x * -s),
    ],
)
def test_python_numbers(fn, dynamic):
    x = torch.randn(19) * 4
    compiled = check(fn, x, 2.5, dynamic=dynamic)
    for number in (-0.3, 7.0, 3, -5):
        assert_same(compiled, fn, x, number)


def test_python_bools():
    def fn(x, flag):
        return x * flag, (x > 0) & flag, x.sum(0, keepdim=flag)

    x = torch.randn(3, 5)
    assert_same(check(fn, x, True, dynamic=True), fn, x, False)


def small_network():
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.GELU()
    return torch.nn.Sequential(*layers, torch.nn.Linear(7, 5), torch.nn.LayerNorm(5))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    model, x = small_network().eval(), torch.randn(2, 3, 9, 9)
    with torch.no_grad():
        with torch.autocast("cpu", dtype):
            compiled = check(model, x, rtol=0.05, atol=0.05)
        assert_same(compiled, model, x)


def test_inference_mode():
    model = small_network().eval()

    def fn(x, total):
        return total.add_(model(x).sum(0))[1:], x[0]

    with torch.inference_mode():
        x, total = torch.randn(2, 3, 9, 9), torch.zeros(8, 7, 5)
        compiled = check(fn, x, total, rtol=1e-4, atol=1e-4)
        assert compiled(x, total)[0].is_inference()


def test_other_instances_and_parameters_of_a_module():
    first, second, x = small_network().eval(), small_network().eval(), torch.randn(2, 3, 9, 9)
    with torch.no_grad():
        compiled = check(first, x, rtol=1e-4, atol=1e-4)
        assert_same(braze.compile(second, fallback=False), second, x, rtol=1e-4, atol=1e-4)
        first[3].weight = torch.nn.Parameter(torch.randn(7, 5).t())
        assert_same(compiled, first, x, rtol=1e-4, atol=1e-4)
        first[3].weight.data = torch.randn(5, 14)[:, ::2]
        assert_same(compiled, first, x, rtol=1e-4, atol=1e-4)


def train(model, forward, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for x in batches:
        optimizer.zero_grad()
        F.cross_entropy(forward(x).mean((1, 2)), torch.arange(len(x))).backward()
        optimizer.step()
    return model.state_dict()


def test_training_steps():
    theirs, batches = small_network(), torch.randn(3, 4, 3, 9, 9)
    ours = copy.deepcopy(theirs)
    trained = train(ours, braze.compile(ours, fallback=False), batches)
    torch.testing.assert_close(trained, train(theirs, theirs, batches), rtol=1e-4, atol=1e-4)


class TwoBuckets(torch.nn.Module):
    """Its weights fill more than one of DDP's buckets, so Dynamo splits the graph."""

    def __init__(self):
        super().__init__()
        wide = torch.nn.Linear(5, 600), torch.nn.Linear(600, 600), torch.nn.Linear(600, 5)
        self.layers = torch.nn.Sequential(small_network(), *wide)

    def forward(self, x):
        return self.layers(x)


def test_training_under_distributed_data_parallel(tmp_path, monkeypatch):
    theirs, batches = TwoBuckets(), torch.randn(3, 4, 3, 9, 9)
    ours = copy.deepcopy(theirs)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", (tmp_path / "group").as_uri(), rank=0, world_size=1
    )
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(ours, bucket_cap_mb=1)
        graphs = braze.stats()["graphs_compiled"]
        trained = train(ours, braze.compile(wrapped, fallback=False), batches)
        assert braze.stats()["graphs_compiled"] > graphs + 2
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(trained, train(theirs, theirs, batches), rtol=1e-4, atol=1e-4)
