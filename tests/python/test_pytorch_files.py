"""TorchScript modules, and PyTorch's own files."""

from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

# PyTorch 2.16 has no public names for these.
from torch.jit._script import script
from torch.jit._serialization import save
from torch.jit._trace import trace

import braze

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit._trace.TracerWarning"
)


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout, self.factor = nn.Linear(4, 4), nn.Dropout(1.0), 2.0
        self.register_buffer("shift", torch.ones(4))

    def forward(self, x: Tensor, extra: Tensor | None = None, times: int = 2):
        x = self.dropout(self.linear(x)) * self.factor + (self.shift * 2).exp()
        if extra is not None:
            x = x + extra
        if x.size(0) > 2:
            x = x.sin()
        for k in range(3):
            x = x + k
        return x, Pair(x * times, x.view(x.size(0) * 2, -1))


def assert_same(compiled, model, *args, **kwargs):
    got, want = compiled(*args, **kwargs), model(*args, **kwargs)
    torch.testing.assert_close(got, want)
    return got


def test_a_script_follows_its_arguments_and_attributes():
    model, x = script(Scripted().eval()), torch.randn(3, 4)
    compiled = braze.compile(model, fullgraph=True, fallback=False)
    assert assert_same(compiled, model, x)[1].second.shape == (6, 2)
    assert_same(compiled, model, x[:2], x[1:], times=3)
    for change in (
        lambda: model.shift.data.add_(1),
        lambda: setattr(model, "factor", 5.0),
        lambda: setattr(model, "shift", torch.zeros(4)),
        model.train,
    ):
        change()
        assert_same(compiled, model, x)


@pytest.mark.parametrize("convert", [script, lambda m: trace(m, torch.randn(2, 3, 8, 8))])
def test_a_cnn_gives_its_gradients(convert):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model, x = convert(nn.Sequential(*layers).eval()), torch.randn(4, 3, 8, 8)
    before = braze.stats()["graphs_compiled"]
    runs = braze.compile(model, fullgraph=True, fallback=False, cache=False), model
    torch.testing.assert_close(
        *(torch.autograd.grad(run(x).sum(), model.parameters()) for run in runs)
    )
    assert braze.stats()["graphs_compiled"] == before + 2


class Sizes(nn.Module):
    def forward(self, x):
        rows, columns = x.shape
        half = torch.div(1 - columns, -2, rounding_mode="trunc")
        part = x[:, : (3 - columns % 3) % 3 + half].reshape(rows * 2 // rows, -1)
        return part * columns + torch.arange(rows + 1).sum()


def test_a_trace_computes_its_sizes_outside_the_graph():
    model = trace(Sizes(), torch.randn(4, 8))
    compiled = braze.compile(model, fullgraph=True, fallback=False, dynamic=True)
    for shape in (4, 8), (6, 13):
        assert_same(compiled, model, torch.randn(shape))


class Numbers(nn.Module):
    def forward(self, x: Tensor, large: Tensor, fine: Tensor):
        scale = torch.tensor(x.size(-1), dtype=torch.float64).sqrt()
        return x * scale + int(x.size(0) / 2), large + int(large), fine - float(fine)


def test_numbers_keep_their_bits():
    model = script(Numbers())
    args = torch.randn(3, 4), torch.tensor(2**40 + 1), torch.tensor(0.1, dtype=torch.float64)
    assert assert_same(braze.compile(model, fallback=False), model, *args)[2] == 0


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def constant_indices(x):
    return x[:, [-1]] + x[[0, 2]].sum()


def weak_numbers(x):
    return x.long() * 2.5, x.half().sum() * 2.5, x.div(2, rounding_mode="floor"), x * 1j


def written_through_a_cast(x):
    y = x + 1
    y.float().add_(1)
    return y


def changed_size(x):
    rows = x.size(0)
    rows -= 1
    return x[:rows]


def filled_in_a_loop(x):
    y, parts = x.clone(), [x]
    for k in range(3):
        y[k] = k
        parts.append(parts[-1] + y)
    return torch.cat(parts)


@pytest.mark.parametrize(
    "function",
    [constant_indices, weak_numbers, written_through_a_cast, changed_size, filled_in_a_loop],
)
@pytest.mark.parametrize("convert", [script, lambda m: trace(m, torch.randn(3, 4))])
def test_what_the_converter_misreads_is_corrected(function, convert):
    model = convert(Calls(function))
    assert_same(braze.compile(model, fallback=False), model, torch.randn(5, 4))


def test_bools_stay_bools():
    def bools(x):
        return (x > 0) * True, x + bool(x.abs().sum()), x.size(0) > 1

    model = script(Calls(bools))
    assert_same(braze.compile(model, fallback=False), model, torch.randn(3))


def test_tuples_in_containers_stay_tuples():
    def nested(x):
        return {"pairs": [(x + 1, x * 2)]}

    compiled = braze.compile(script(Calls(nested)), fallback=False)
    assert type(assert_same(compiled, nested, torch.randn(3))["pairs"][0]) is tuple


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Breaking(nn.Module):
    def forward(self, x):
        for _ in range(9):
            x = x + 1
            if x.sum() > 4:
                break
        return x


class Appending(nn.Module):
    def forward(self, x):
        parts = [x]
        if x.size(0) > 1:
            parts.append(x * 2)
        return torch.cat(parts)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [(Counter, "assigns to an attribute"), (Breaking, "loop"), (Appending, "appends")],
)
def test_what_the_converter_would_misread_stays_in_torchscript(kind, reason):
    x, reference = torch.zeros(2) + 0.5, kind()
    with pytest.raises(braze.UnsupportedError, match=reason):
        braze.compile(script(kind()), fallback=False)(x)
    compiled, before = braze.compile(script(kind())), braze.stats()["fallbacks"]
    with pytest.warns(braze.FallbackWarning, match=reason):
        assert_same(compiled, reference, x)
    assert_same(compiled, reference, x)
    assert braze.stats()["fallbacks"] == before + 1


@pytest.fixture(params=["pt2", "torchscript"])
def model_file(request, tmp_path):
    model, path = nn.Sequential(nn.Linear(40, 30), nn.GELU()).eval(), tmp_path / "model.pt2"
    if request.param == "pt2":
        sizes = ({0: torch.export.Dim("batch")},)
        torch.export.save(
            torch.export.export(model, (torch.randn(3, 40),), dynamic_shapes=sizes), path
        )
    else:
        save(script(model), path)
    return model, path


def test_load(model_file):
    model, path = model_file
    loaded, before = braze.load(path, fallback=False, cache=False), braze.stats()["graphs_compiled"]
    for batch in (3, 7, 9):
        assert not assert_same(loaded, model, torch.randn(batch, 40)).requires_grad
    assert 0 < braze.stats()["graphs_compiled"] - before <= 2


def test_a_damaged_archive_is_refused(model_file):
    model, path = model_file
    whole = path.read_bytes()
    weights = model[0].weight.detach().numpy().tobytes()
    for content in (whole[:-200], whole.replace(weights, weights[::-1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cannot load"):
            braze.load(path)
    torch.save(model.state_dict(), path)
    with pytest.raises(ValueError, match=r"neither torch\.export\.save nor torch\.jit\.save"):
        braze.load(path)
