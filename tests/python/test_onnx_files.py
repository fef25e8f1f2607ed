"""The ways into an ONNX file, and files that are damaged or hostile."""

import json
import os
import random
import sys

import numpy as np
import onnx
import pytest
import torch

import braze
from onnx_models import assert_close, check, floats, parse, reference, saved
from processes import run

LAYER = """g (float[batch, 64] x) => (float[batch, 32] y, float[batch] "sum.0") {
    ["/head/MatMul"] h = MatMul(x, w)
    y = Relu(h)
    "sum.0" = ReduceSum <keepdims = 0> (h, axes)
}"""
X = floats(3, 64)


@pytest.fixture
def layer(tmp_path):
    return saved(parse(LAYER, w=floats(64, 32), axes=np.array([1])), tmp_path)


def test_arrays_give_arrays_and_tensors_give_tensors(layer):
    model, want = braze.load(layer), reference(layer)(X)
    for given in (X, np.asfortranarray(X), X.astype(">f4"), torch.from_numpy(X)):
        results = model(x=given)
        assert isinstance(results.y, torch.Tensor) == isinstance(given, torch.Tensor)
        assert_close(results, want)
    assert_close(model(X[::-1]), reference(layer)(X[::-1].copy()))


def test_a_wrong_input_is_named(layer):
    model = braze.load(layer)
    with pytest.raises(ValueError, match='input "x" is f64, but must be f32'):
        model(X.astype(np.float64))
    with pytest.raises(
        ValueError, match=r'input "x" has the shape \[3, 5\], but must have \[\?, 64\]'
    ):
        model(X[:, :5])
    with pytest.raises(TypeError, match=r"the model takes \(x\)"):
        model(X, X)


def test_nothing_imports_pytorch(layer, tmp_path):
    program = f"""
import sys, numpy, braze
x = numpy.ones((2, 64), "f")
braze.export({str(layer)!r}, (), {str(tmp_path / "model.braze")!r})
print(braze.load({str(layer)!r})(x).y.shape, "torch" in sys.modules)
"""
    assert run(sys.executable, "-c", program).stdout == "(2, 32) False\n"


def test_the_command_runs_describes_and_converts_it(layer, tmp_path):
    np.save(tmp_path / "x.npy", X)
    converted = tmp_path / "model.braze"
    run("braze", "compile", layer, "-o", converted, "--isa", "sse4.2,avx2")
    assert "matmul" in run("braze", "compile", layer, tmp_path / "x.npy", "--emit", "graph").stdout
    for path in (layer, converted):
        report = json.loads(run("braze", "inspect", path, "--json").stdout)
        assert report["output"] == {"y": "f32[?, 32]", "sum.0": "f32[?]"}
        assert "f32[3, 32]" in run("braze", "run", path, tmp_path / "x.npy").stdout
    for rows in (X, X[:1]):
        assert_close(braze.load(converted)(rows), reference(layer)(rows))


def test_converting_does_not_overwrite_the_source(layer):
    with pytest.raises(ValueError, match="is the ONNX file itself"):
        braze.export(layer, (), layer)


def test_the_options_apply(layer):
    want = reference(layer)(X)[0]

    def error(**options):
        return abs(braze.load(layer, **options)(X).y - want).max() / want.max()

    assert 1e-4 < error(quantize="int8-weights") < 2e-2
    assert error(quantize="int8-weights", quantize_skip="head") < 1e-5
    with pytest.raises(ValueError, match='quantize_skip names "tail"'):
        error(quantize="int8-weights", quantize_skip="tail")


def test_all_missing_ops_are_listed_with_their_nodes(tmp_path):
    text = "g (float[2, 2] x) => (z) { [a] p = Det(x) [b] q = Det(p) [c] z = own.Odd(q) }"
    with pytest.raises(braze.UnsupportedError, match=r'\n  Det, in "a", "b"\n  own\.Odd, in "c"$'):
        braze.load(saved(parse(text), tmp_path))
    with pytest.raises(braze.UnsupportedError, match='Relu of opset 99, in "y"'):
        braze.load(saved(parse("g (float[2] x) => (y) { y = Relu(x) }", 99), tmp_path))


def test_nodes_may_be_out_of_order(tmp_path):
    check(parse("g (float[2] x) => (z) { z = Neg(y) y = Relu(x) }"), tmp_path, [floats(2)])


def with_external_data(folder, location, **entries):
    model = parse(LAYER, w=floats(64, 32), axes=np.array([1]))
    weight = model.graph.initializer[0]
    data = weight.raw_data
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    return saved(model, folder), data


@pytest.mark.parametrize("offset", [0, 3])
def test_external_data(offset, layer, tmp_path):
    path, data = with_external_data(tmp_path / "model", "parts/w.bin", offset=offset)
    (path.parent / "parts").mkdir()
    (path.parent / "parts/w.bin").write_bytes(bytes(offset) + data)
    assert_close(braze.load(path)(X), reference(layer)(X))
    os.truncate(path.parent / "parts/w.bin", 100)
    with pytest.raises(ValueError, match=r'"w" lies past the end of "parts/w\.bin"'):
        braze.load(path)


def test_a_model_and_its_data_may_both_be_links_as_in_a_hubs_cache(layer, tmp_path):
    path, data = with_external_data(tmp_path / "blobs", "w.bin")
    (tmp_path / "blobs/1f").write_bytes(data)
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/1f")
    (tmp_path / "snapshot/model.onnx").symlink_to(path)
    assert_close(braze.load(tmp_path / "snapshot/model.onnx")(X), reference(layer)(X))


@pytest.mark.parametrize(
    "location", ["../private", "a/../../private", "ABSOLUTE", "link", "up/private", ""]
)
def test_external_data_stays_in_the_models_folder(location, tmp_path):
    path, data = with_external_data(
        tmp_path / "model", location.replace("ABSOLUTE", str(tmp_path / "private"))
    )
    (tmp_path / "private").write_bytes(data)
    (path.parent / "link").symlink_to(tmp_path / "private")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="is not in its own folder"):
        braze.load(path)


def test_a_file_that_is_cut_short_or_no_model(layer):
    whole = layer.read_bytes()
    for content in (b"", b"<html>", *(whole[:n] for n in range(1, len(whole), 397))):
        layer.write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot load .*cut short"):
            braze.load(layer)
    layer.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="Git LFS pointer"):
        braze.load(layer)


def test_damage_gives_an_error_or_a_model(tmp_path):
    text = LAYER.replace("batch", "3").replace("64", "2").replace("32", "2")
    whole = parse(text, w=floats(2, 2), axes=np.array([1])).SerializeToString()
    dice, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[dice.randrange(len(whole))] = dice.randrange(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            braze.load(tmp_path / "model.onnx")
        except (ValueError, braze.UnsupportedError):
            refused += 1
    assert refused > 150


def doubling_functions(count):
    head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    calls = (
        f"{head} F{k} (a) => (c) {{ b = own.F{k + 1}(a) c = own.F{k + 1}(b) }}"
        for k in range(count)
    )
    last = f"{head} F{count} (a) => (b) {{ b = Identity(a) }}"
    return " ".join(["g (float[2] x) => (y) { y = own.F0(x) }", *calls, last])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[2] x) => (a) { a = Neg(b) b = Neg(a) }", "form a cycle"),
        (doubling_functions(30), "its graph is too large"),
        (doubling_functions(1).replace("Identity", "own.F0"), "nest over 32 deep"),
        ("g () => (y) { c = ConstantOfShape(huge) y = CumSum(c, axis) }", "too large"),
        ("g () => (y) { c = ConstantOfShape(huge) y = Tile(c, huge) }", "too large|would be"),
        ("g (float[1099511627776, 1099511627776] x) => (y) { y = Neg(x) }", "would be|64 bits"),
    ],
    ids=["cycle", "doubling", "recursion", "memory", "elements", "input"],
)
def test_a_hostile_graph_is_refused(text, reason, tmp_path):
    model = parse(text, huge=np.array([100000, 100000]), axis=np.array(0))
    with pytest.raises((ValueError, MemoryError, braze.UnsupportedError), match=reason):
        braze.load(saved(model, tmp_path))


def test_a_tensor_that_claims_more_than_it_has(tmp_path):
    model = parse(LAYER, w=floats(64, 32), axes=np.array([1]))
    model.graph.initializer[0].dims[0] = 2**30
    with pytest.raises(ValueError, match=r'tensor "w" has 8192 bytes, but its shape'):
        braze.load(saved(model, tmp_path))


def test_many_empty_messages_cannot_take_all_memory(tmp_path):
    nodes = b"\x0a\x00" * 2**24
    (tmp_path / "model.onnx").write_bytes(b"\x08\x0a\x3a\x80\x80\x80\x10" + nodes)
    with pytest.raises(ValueError, match="would take too much memory"):
        braze.load(tmp_path / "model.onnx")
