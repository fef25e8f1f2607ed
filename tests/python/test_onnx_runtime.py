"""The execution provider, and whole models from real exporters and optimizers."""

import json

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from torch import nn

import braze
from onnx_models import as_function, assert_close, floats, integers, parse, reference, saved
from test_onnx_shapes import BRANCH, SELECTED

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module", autouse=True)
def _registered():
    if "braze" not in [device.ep_name for device in onnxruntime.get_ep_devices()]:
        onnxruntime.register_execution_provider_library("braze", braze.onnxruntime_library())
    yield
    onnxruntime.unregister_execution_provider_library("braze")


def session(path, options=None, **settings):
    made = onnxruntime.InferenceSession(path, options, [("braze", settings)], enable_fallback=0)
    assert made.get_providers()[0] == "braze"
    return made


def providers_of_nodes(path, *args):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(path.parent / "profile")
    made = session(path, options)
    assert_close(as_function(made)(*args), reference(path)(*args))
    with open(made.end_profiling()) as file:
        return [
            event["args"]["provider"] for event in json.load(file) if "provider" in event["args"]
        ]


def check_both_ways(path, *calls, tolerance=2e-5):
    want = reference(path)
    for model in (braze.load(path), as_function(session(path))):
        for args in calls:
            assert_close(model(*args), want(*args), tolerance)


@pytest.mark.parametrize(
    "other", ["Det(square)", "MaxPool <kernel_shape = [1], storage_order = 1> (square)"]
)
def test_it_claims_what_it_compiles_and_leaves_the_rest(other, tmp_path):
    results = "kept" if other.startswith("Det") else "kept, places"
    text = f"""g (float[n, 4, 4] x) => (y{", places" * ("places" in results)}) {{
        square = MatMul(x, w)
        {results} = {other}
        total = ReduceSum(square)
        y = Add(kept, total)
    }}"""
    path = saved(parse(text, w=floats(4, 4)), tmp_path)
    assert providers_of_nodes(path, floats(3, 4, 4)) == ["braze", "CPUExecutionProvider", "braze"]


def test_branches_and_sizes_that_depend_on_data(tmp_path):
    zero = np.float32(0)
    check_both_ways(
        saved(parse(SELECTED, zero=zero), tmp_path), [floats(9)], [-abs(floats(9))], [floats(12)]
    )
    branch = parse(BRANCH.replace("OTHER", "Relu(x)"), zero=zero, w=floats(4, 4))
    check_both_ways(saved(branch, tmp_path), [floats(3, 4) + 2], [floats(3, 4) - 2])


@pytest.mark.parametrize(("last", "kept"), [("Neg(all)", 14), ("MatMul(all, w)", 0)])
def test_many_selections_after_the_last_matmul_are_left(last, kept, tmp_path):
    classes = [
        f"s{k} = Gather <axis = 1> (is_high, k{k}) b{k} = Compress <axis = 0> (x, s{k})"
        for k in range(12)
    ]
    text = f"""g (float[n, 12] x) => (y) {{
        scores = MatMul(x, w)
        is_high = Greater(scores, least)
        {" ".join(classes)}
        all = Concat <axis = 0> ({", ".join(f"b{k}" for k in range(12))})
        y = {last}
    }}"""
    numbers = {f"k{k}": np.array(k) for k in range(12)}
    path = saved(parse(text, w=floats(12, 12), least=np.float32(4), **numbers), tmp_path)
    assert providers_of_nodes(path, floats(5, 12)) == ["braze"] + ["CPUExecutionProvider"] * kept


def test_a_shape_inside_a_model_may_differ_from_the_declared_one(tmp_path):
    """As in Mask R-CNN, whose loop appends masks to a tensor that is declared empty."""
    chain = " ".join(f"v{k + 1} = Sin(v{k})" for k in range(40))
    text = f"""g (float[n, 3] x, int64 steps) => (y) {{
        y = Loop(steps, yes, none) <body = b (int64 i, bool on, float[0, 3] all) => (still, more) {{
            still = Identity(on)
            v0 = Concat <axis = 0> (all, x)
            {chain}
            more = Gather(v40, last)
        }}>
    }}"""
    weights = {"yes": np.array(True), "none": floats(0, 3), "last": np.array([0, -1, 1])}
    calls = [[floats(rows, 3), np.array(steps)] for rows, steps in [(2, 3), (5, 2)]]
    check_both_ways(saved(parse(text, **weights), tmp_path), *calls)


def test_options_and_errors_pass_through(tmp_path):
    text = "g (int64[n] ids) => (y) { rows = Gather(w, ids) y = MatMul(rows, w) }"
    path, ids = saved(parse(text, w=floats(64, 64)), tmp_path), np.arange(5)
    rounded = as_function(session(path, quantize="int8-weights", threads="1"))
    assert 1e-4 < abs(rounded(ids)[0] - reference(path)(ids)[0]).max() < 1
    with pytest.raises(Exception, match=r"braze: Gather .* an index is out of range"):
        rounded(ids + 60)
    with pytest.raises(Exception, match=r"quantise"):
        session(path, quantise="int8")


class Encoder(nn.Module):
    def __init__(self, attention):
        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
        config = transformers.BertConfig(
            vocab_size=100, num_hidden_layers=2, attn_implementation=attention, **sizes
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids, mask):
        return self.bert(ids, attention_mask=mask)[0]


def sentences(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[-1, length // 2 + 1 :] = 0
    return [integers(0, 100, batch, length), mask]


def exported(model, args, path, dynamo=False):
    tensors = tuple(map(torch.from_numpy, args))
    names = [f"x{k}" for k in range(len(args))]
    if dynamo:
        sizes = {"dynamic_shapes": [dict.fromkeys((0, 1), torch.export.Dim.AUTO)] * len(args)}
    else:
        sizes = {"dynamic_axes": {name: {0: "batch", 1: "length"} for name in names}}
    torch.onnx.export(
        model.eval(), tensors, path, input_names=names, dynamo=dynamo, verbose=False, **sizes
    )
    return path


@pytest.mark.parametrize(
    ("attention", "dynamo"),
    [("eager", False), ("sdpa", False), pytest.param("sdpa", True, marks=pytest.mark.slow)],
)
def test_an_encoder_keeps_its_attention_and_one_graph(attention, dynamo, tmp_path):
    path = exported(Encoder(attention), sentences(2, 9), tmp_path / "bert.onnx", dynamo)
    calls = sentences(3, 7), sentences(2, 20)
    model = braze.load(path, dump_dir=tmp_path / "dumps")
    for args in calls:
        assert_close(model(*args), reference(path)(*args))
    (graph,) = (dump.read_text() for dump in tmp_path.glob("dumps/*/1_graph.txt"))
    assert graph.count(" attention ") == graph.count(" normal_cdf ") == 2
    assert providers_of_nodes(path, *calls[0]) == ["braze"]
    braze.export(path, (), tmp_path / "bert.braze")
    for args in (*calls, sentences(1, 5)):
        assert_close(braze.load(tmp_path / "bert.braze")(*args), reference(path)(*args))


def test_a_quantized_cnn(tmp_path):
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    x, path = floats(2, 3, 12, 12), tmp_path / "float.onnx"
    torch.onnx.export(model.eval(), (torch.from_numpy(x),), path, input_names=["x"], dynamo=False)
    for form in quantization.QuantFormat:
        reader = type("Reader", (), {"get_next": staticmethod(iter([{"x": x}, None]).__next__)})()
        settings = {
            "activation_type": quantization.QuantType.QUInt8,
            "per_channel": True,
            "reduce_range": True,
        }
        quantization.quantize_static(path, tmp_path / "static.onnx", reader, form, **settings)
        check_both_ways(tmp_path / "static.onnx", [x], tolerance=2 / 255)
    quantization.quantize_dynamic(
        path, tmp_path / "dynamic.onnx", weight_type=quantization.QuantType.QUInt8
    )
    check_both_ways(tmp_path / "dynamic.onnx", [x], tolerance=2 / 255)


def published(name):
    try:
        return huggingface_hub.hf_hub_download(
            "Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx", etag_timeout=5
        )
    except OSError as problem:
        pytest.skip(f"cannot download MiniLM: {problem}")


def tokens(batch, length):
    ids, mask = sentences(batch, length)
    return [ids + 2000, mask, np.zeros_like(ids)]


def test_minilm():
    check_both_ways(published("model"), tokens(2, 12), tokens(1, 40))


@pytest.mark.slow
def test_minilm_after_onnx_runtimes_optimizer(tmp_path):
    fused = optimizer.optimize_model(published("model"), "bert", 12, 384, opt_level=0)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    kind = (
        np.int32
        if "int32" in onnxruntime.InferenceSession(tmp_path / "fused.onnx").get_inputs()[0].type
        else np.int64
    )
    check_both_ways(tmp_path / "fused.onnx", [x.astype(kind) for x in tokens(2, 12)])


def test_quantized_minilm_is_as_close_to_onnx_runtime_as_rounding_allows():
    """A last bit can move an activation to the next of its 256 levels."""
    args, path = tokens(2, 12), published("model_quantized")
    (exact,), (theirs,) = reference(published("model"))(*args), reference(path)(*args)
    for ours in (braze.load(path)(*args), as_function(session(path))(*args)[0]):
        assert np.linalg.norm(ours - theirs) < np.linalg.norm(theirs - exact) / 2


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bags_are_one_step(mode, tmp_path):
    model, path = nn.EmbeddingBag(50, 8, mode=mode), tmp_path / "bags.onnx"
    args = torch.arange(9), torch.tensor([0, 4, 5])
    sizes = {"ids": {0: "entries"}, "offsets": {0: "bags"}}
    torch.onnx.export(model, args, path, input_names=list(sizes), dynamic_axes=sizes, dynamo=False)
    ids, offsets = integers(0, 50, 3000), np.arange(0, 3000, 3)
    offsets[5] = offsets[6]
    check_both_ways(path, [ids, offsets])
    assert set(providers_of_nodes(path, ids, offsets)) == {"braze"}
