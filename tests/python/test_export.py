"""braze.export, braze.load and `braze run`."""

import copy
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

import braze
from manual import ROOT
from processes import run
from small_models import batch, causal_llama


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a model.braze"


@pytest.fixture
def exported(path):
    def export(model, *args, dynamic_shapes=None, **settings):
        braze.export(model, args, path, dynamic_shapes, **settings)
        return braze.load(path)

    return export


def mlp():
    return nn.Sequential(nn.Linear(48, 96), nn.GELU(), nn.Linear(96, 5)).eval()


def assert_same(loaded, model, *args, **kwargs):
    with torch.no_grad():
        torch.testing.assert_close(loaded(*args, **kwargs), model(*args, **kwargs))


def kernels_compiled_by(action):
    before = braze.stats()["kernels_compiled"]
    action()
    return braze.stats()["kernels_compiled"] - before


def test_a_dynamic_size_serves_every_batch_and_layout(exported):
    model = mlp()
    loaded = exported(model, torch.randn(48, 3).T, dynamic_shapes=({0: Dim("batch")},))
    for x in (torch.randn(1, 48), torch.randn(48, 70).T, torch.randn(48).expand(4, 48)):
        assert_same(loaded, model, x)
    assert_same(loaded, model, torch.randn(2, 48, dtype=torch.complex64).conj().imag)
    assert_same(loaded, model, input=torch.randn(2, 48, requires_grad=True))


def test_the_file_keeps_the_weights_as_they_were(exported, path):
    model, x = mlp(), torch.randn(9, 48)
    loaded, before = exported(model, x), copy.deepcopy(model)
    nn.init.zeros_(model[0].weight)
    assert_same(exported(model, x), model, x)
    path.unlink()
    assert_same(loaded, before, x)


def test_a_language_model_with_dynamic_lengths(exported):
    model = causal_llama().eval()
    loaded = exported(model, batch(), dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    for ids in (batch(40), batch(2)[:1], batch(1), batch(1)[:1]):
        result = loaded(ids)
        assert result.logits is result[0] is result["logits"]
        torch.testing.assert_close(result.logits, model(ids).logits)


def test_images_of_any_size(exported):
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.Upsample(None, 2)
    model = nn.Sequential(*layers).eval()
    loaded = exported(model, torch.randn(2, 3, 20, 24), dynamic_shapes=([Dim.AUTO] * 4,))
    assert_same(loaded, model, torch.randn(3, 3, 37, 50))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[:2].sum(0),
        lambda x: x.squeeze() * 2,
        lambda x: x + x.squeeze(0).dim(),
        lambda x: x.sin() if x.shape[0] == 1 else x.cos(),
        lambda x: x * x.shape[0] ** 0.5 * x.sum().item(),
    ],
)
def test_a_size_of_one_gives_eagers_answer(exported, fn):
    loaded = exported(fn, torch.randn(5, 3), dynamic_shapes=({0: Dim.DYNAMIC},))
    for rows in (1, 2, 7):
        assert_same(loaded, fn, torch.randn(rows, 3))


def test_a_size_of_one_is_refused_below_the_least(exported):
    loaded = exported(torch.nn.ReLU(), torch.ones(5), dynamic_shapes=([Dim("rows", min=2)],))
    with pytest.raises(ValueError, match="at least 2"):
        loaded(torch.ones(1))


def test_what_tracing_assumed_is_checked(exported):
    def pairs(x, y):
        return x.view(-1, 2).sum(1) if x.shape[0] % 4 == 0 else x, y * x.shape[0]

    shapes = ({0: Dim.DYNAMIC}, {0: 2 * Dim("half", min=2, max=10)})
    loaded = exported(pairs, torch.randn(8), torch.randn(6), dynamic_shapes=shapes)
    assert_same(loaded, pairs, torch.randn(12), torch.randn(20))
    for x, y, message in [
        (6, 6, r"needs .*x\.shape\[0\].* but \"x\" is f32\[6\]"),
        (8, 22, r"needs .*y\.shape\[0\].* <= 10"),
        (8, 7, r"axis 0 must be 2 \* n"),
        (8, 2, "axis 0 must be at least 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded(torch.randn(x), torch.randn(y))


def test_wrong_inputs_are_named(exported):
    rows, x = {0: Dim("rows")}, torch.randn(3, 4)
    loaded = exported(lambda a, b: a + b, x, x, dynamic_shapes=(rows, rows))
    assert_same(loaded, torch.add, x, x * 2)
    for args, error, message in [
        ((x, x.double()), ValueError, r'"b" is f64\[3, 4\], but must be f32\[\?, 4\]'),
        ((x, x[0]), ValueError, r'"b" is f32\[4\]'),
        ((x, x[:2]), ValueError, r"axis 0 must be 3"),
        ((x, x.cfloat()), ValueError, "unknown dtype"),
        ((x, 1.0), TypeError, "input 1 is of type float"),
        ((x,), TypeError, r"takes \(a, b\)"),
    ]:
        with pytest.raises(error, match=message):
            loaded(*args)


def test_a_bad_index_is_eagers_error(exported):
    model = nn.Embedding(10, 4)
    loaded = exported(model, torch.tensor([1, 2]))
    with pytest.raises(IndexError):
        loaded(torch.tensor([1, 10]))
    assert_same(loaded, model, torch.tensor([9, 0]))


def test_nested_arguments_and_results(exported):
    def nested(pair, scale, *, extra):
        x, y = pair
        return {"sum": x * scale + extra["shift"], "rest": [x, None, 3, (y.T, x)], "top": y.max(0)}

    x, y, extra = torch.randn(2, 3), torch.randn(4, 3), {"shift": torch.randn(3)}
    loaded = exported(nested, [x, y], 2.5, kwargs={"extra": extra})
    result, expected = loaded([x, y], extra=extra, scale=2.5), nested([x, y], 2.5, extra=extra)
    assert result["rest"].pop(1) is expected["rest"].pop(1)
    torch.testing.assert_close(result, expected)
    assert torch.equal(result["top"].indices, expected["top"].indices)
    with pytest.raises(ValueError, match=r"scale is 3, but the model was exported for 2\.5"):
        loaded([x, y], 3, extra=extra)


def test_closures_constants_and_tied_weights(exported, path):
    first, second = nn.Linear(256, 256, bias=False), nn.Linear(256, 256, bias=False)
    second.weight = first.weight
    model, shift = nn.Sequential(first, second), torch.randn(2, 256)[1]

    def closure(x):
        return model(x) + shift + torch.tensor([2.0])

    for fn in (model, closure):
        assert_same(exported(fn, torch.randn(2, 256)), fn, torch.randn(2, 256))
        assert path.stat().st_size < 1.5 * first.weight.nbytes


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 2))
        self.register_buffer("calls", torch.zeros(4, 2))

    def forward(self, x, doubled):
        self.total += x
        self.calls += 1
        doubled.mul_(2)
        return self.total / self.calls


def test_changed_buffers_and_inputs(exported, path):
    model = Stateful()
    loaded = exported(model, torch.ones(4, 2), torch.ones(4, 2))
    for _ in range(3):
        x, ours, theirs = torch.randn(4, 2), torch.ones(2, 4).T, torch.ones(4, 2)
        torch.testing.assert_close(loaded(x, ours), model(x, theirs))
        assert torch.equal(ours, theirs) and ours._version > 0
    with pytest.raises(ValueError, match="may not overlap"):
        loaded(x, x)
    fresh = braze.load(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fresh(torch.ones(4, 2), torch.ones(4, 2)), range(199)))
    assert torch.equal(fresh(torch.full((4, 2), 201.0), ours), torch.full((4, 2), 2.0))


def test_random_ops_follow_the_seed(exported):
    x = torch.ones(1000)
    loaded = exported(lambda x: F.dropout(x, 0.5) + torch.rand_like(x), x)
    torch.manual_seed(1)
    first, second = loaded(x), loaded(x)
    torch.manual_seed(1)
    assert torch.equal(loaded(x), first) and not torch.equal(first, second)
    assert 1.3 < first.mean() < 1.7


class Histogram(nn.Module):
    def forward(self, x):
        return torch.histc(x)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (Histogram(), r"aten\.histc\.default at test_export\.py:\d+"),
        (lambda x: torch.fft.fft(x).real, "fft.*symbolic"),
        (lambda x: torch.complex(x, x), "a result.*complex64"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: x.new_ones(x.argmax().item()), "reads a number out of a tensor"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.rand_like, (x,)), "cond.*rand_like"),
        (lambda x: x[: int(x.shape[0] ** 0.5)], r"x\.shape\[0\]"),
        (lambda x: x.shape[0], "cannot export output, a SymInt"),
    ],
)
def test_what_needs_python_is_refused_by_name(path, fn, message):
    path.write_text("earlier")
    with pytest.raises(braze.UnsupportedError, match=message):
        braze.export(fn, (torch.randn(6),), path, ({0: Dim.DYNAMIC},))
    assert path.read_text() == "earlier" and list(path.parent.iterdir()) == [path]


def test_stored_code_is_used_where_it_fits_and_rebuilt_elsewhere(path):
    model, x = mlp(), torch.randn(20, 48)
    targets = {"isa": ["sse4.2", "avx512"], "target": ["cpu", "hip:gfx1100", "hip-emu"]}
    braze.export(model, (x,), path, **targets)

    def compiled(**options):
        return kernels_compiled_by(
            lambda: assert_same(braze.load(path, cache=False, **options), model, x)
        )

    assert compiled() == compiled(isa="sse4.2") == compiled(target="hip-emu") == 0
    assert compiled(isa="avx2") > 0
    described = json.loads(run("braze", "inspect", path, "--json").stdout)
    assert described["code"] == "avx512, sse4.2, hip-emu, hip:gfx1100"
    assert b"amdgcn-amd-amdhsa--gfx1100" in path.read_bytes()


def test_quantized_layers(path):
    model, x = mlp(), torch.randn(20, 48)

    def error(**options):
        braze.export(model, (x,), path, **options)
        return (braze.load(path)(x) - model(x)).abs().max()

    assert error(quantize="int8", quantize_skip=["0", "2"]) < 1e-5 < error(quantize="int8") < 0.02


def test_damaged_and_newer_files(path):
    braze.export(mlp(), (torch.randn(2, 48),), path)
    whole = path.read_bytes()
    for content, message in [
        (b"", "not a model"),
        (whole.replace(b"model 3", b"model 4", 1), "version 4.*newer braze"),
        (whole[:200], "description is cut short"),
        (whole[:-1], "cut short"),
        (whole + b"\0", "too many"),
        (whole.replace(b"matmul", b"matmuL", 1), "damaged"),
        (whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:], "weights or code are damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            braze.load(path)
    with pytest.raises(OSError, match="not a regular file"):
        braze.load(path.parent)
    with pytest.raises(OSError, match="cannot write"):
        braze.export(mlp(), (torch.randn(2, 48),), path / "below")


def stored_in_version_1(x, ids, state):
    """Each kind of node is in tests/python/version_1.braze, which stays as it was written."""
    weight = torch.tensor([[0.5, -1.0, 0.25, 2.0]]).T * torch.arange(1.0, 5.0)
    y = F.pad(x.index_select(1, ids), (0, 0, 1, 0), value=2.0) @ weight
    state.index_add_(0, ids, x[0, ids].tanh())
    heads = F.layer_norm(y, (4,))[:, None]
    mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    image = F.conv1d(y.mT, weight[..., None].expand(4, 4, 2) * 0.01, stride=2, padding=1)
    return {
        "mixed": torch.cat((mixed[:, 0], y.cumsum(1).bfloat16().float()), 2),
        "order": image.argsort(dim=1, stable=True),
        "image": image,
    }


def test_a_file_of_version_1_opens_whole():
    loaded = braze.load(ROOT / "tests/python/version_1.braze")
    x, ids = torch.randint(-4, 5, (3, 7, 4)) / 4, torch.tensor([6, 0, 2])
    ours, theirs = torch.zeros(7, 4), torch.zeros(7, 4)
    torch.testing.assert_close(loaded(x, ids, ours), stored_in_version_1(x, ids, theirs))
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(ValueError, match="<= 100"):
        loaded(torch.ones(101, 7, 4), ids, ours)


def with_masked_attention(q, allowed, bias):
    """As tests/python/version_1_masks.braze has it, with flags where there are now subgraphs."""
    scores = (q @ q.mT * 0.5).masked_fill(~allowed, -1e9)
    return (
        F.scaled_dot_product_attention(q, q, q, allowed),
        F.scaled_dot_product_attention(q, q, q, bias, scale=0.25),
        scores.softmax(-1) @ q,
    )


def with_subgraphs(q, allowed, bias):
    """As tests/python/version_2.braze has it."""
    masked = with_masked_attention(q, allowed, bias)
    (doubled,) = while_loop(lambda x: x.abs().sum() < 1000, lambda x: (x * 2,), (masked[0] + 1,))
    return *masked, torch.cond(bias.sum() > 0, torch.sin, torch.cos, (doubled,))


@pytest.mark.parametrize(
    ("name", "fn"), [("version_1_masks", with_masked_attention), ("version_2", with_subgraphs)]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_stored_files_with_attention_open_whole(name, fn, sign):
    args = (
        torch.randn(2, 3, 5, 8),
        torch.ones(5, 5, dtype=torch.bool).tril(1),
        torch.rand(5, 5) * sign,
    )
    loaded = braze.load(ROOT / f"tests/python/{name}.braze")
    torch.testing.assert_close(loaded(*args), fn(*args), rtol=1e-4, atol=1e-4)


def test_the_command_reads_and_writes_tensor_files(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, mask = torch.randn(3, 5), torch.tensor([True, False, True, True, False])
    both = {"kept": x * mask, "count": mask.sum()}
    braze.export(lambda x, mask: {"kept": x * mask, "count": mask.sum()}, (x, mask), path)
    np.save("x.npy", np.asfortranarray(x.numpy()))
    np.save("a=b.npy", mask.numpy())
    save_file({"mask": mask, "x": x}, "both")
    for inputs in (["x.npy", "a=b.npy"], ["mask=a=b.npy", "x.npy"], ["both"]):
        printed = run("braze", "run", path, *inputs, "-o", "out.safetensors", "--threads", "1")
        assert "kept: f32[3, 5]" in printed.stdout
        torch.testing.assert_close(load_file("out.safetensors"), both)

    for arguments, message in [
        (["x.npy"], '"mask" is missing'),
        (["a=b.npy", "x.npy"], "but must be f32[3, 5]"),
        (["both", "x.npy"], "too many"),
        (["both", "x=x.npy"], "given twice"),
        (["y=x.npy"], 'no input "y"'),
        (["absent.npy"], "No such file"),
        ([path], "neither"),
        (["both", "-o", "out.npy"], "use .safetensors"),
    ]:
        done = subprocess.run(["braze", "run", path, *arguments], capture_output=True, text=True)
        assert done.returncode == 1 and message in done.stderr

    braze.export(lambda x: x.sum(1).half(), (x,), path)
    run("braze", "run", path, "x.npy", "-o", "out.npy")
    torch.testing.assert_close(torch.from_numpy(np.load("out.npy")), x.sum(1).half())
