"""C++ programs that are built outside the checkout, against an installed braze."""

import os
import shutil

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file

import braze
from eager import assert_close_at_scale
from hub import pretrained
from manual import PAGES, ROOT, examples
from processes import run
from small_models import Refiner

# The others are parts of the compiler.
DOCS = [example for page in PAGES for example in examples(page, "cpp") if "int main(" in example]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(ROOT / "dev", "install", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpp")
    source = shutil.copytree(ROOT / "tests/python/cpp_host", folder / "source")
    for k, example in enumerate(DOCS):
        (source / f"docs_{k}.cpp").write_text(example)
    settings = {
        "CMAKE_PREFIX_PATH": prefix,
        "EXAMPLES": shutil.copytree(ROOT / "examples/cpp", folder / "examples"),
        "FROM_DOCS": ";".join(f"docs_{k}" for k in range(len(DOCS))),
    }
    # A user has the compiler of the system, which is older than that of the environment.
    if system := shutil.which("g++", path=os.defpath):
        settings["CMAKE_CXX_COMPILER"] = system
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", source, "-B", folder / "build", "-G", "Ninja", *flags)
    run("cmake", "--build", folder / "build")
    return folder / "build"


def test_the_installed_command_needs_neither_python_nor_pytorch(prefix):
    libraries = run("ldd", prefix / "bin/braze", *prefix.glob("lib/libbraze.so")).stdout
    assert str(prefix) in libraries and str(ROOT) not in libraries
    assert all(str(prefix) in line for line in libraries.splitlines() if "libdnnl" in line)
    assert not any(name in libraries for name in ("libpython", "libtorch", "libLLVM", "not found"))
    assert "compiler" in run(prefix / "bin/braze", "doctor", PATH="").stdout


def test_the_traced_block_goes_dynamic_once(programs):
    lines = run(programs / "examples/traced_block").stdout.splitlines()
    assert [line.split()[2] for line in lines] == ["1", "2", "2", "2"]


def test_the_examples_in_the_docs_run(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    braze.export(torch.nn.Linear(16, 4), (torch.ones(1, 16),), "model.braze")
    assert DOCS and all(run(programs / f"docs_{k}").stdout for k in range(len(DOCS)))


def traced_ops(ids, x, w, b, filters):
    batch, length, _ = x.shape
    half = x.bfloat16()
    heads = x.view(batch, length, 2, 4).transpose(1, 2)
    one_head, mask = heads[:, :1], (ids != 0).view(batch, 1, 1, -1)
    return [
        (x + 2) * x[-1],
        1 / (1 + (-x).exp()) - x**2,
        torch.where((x > 0) & (ids[..., None] != 3), x, 0.5),
        torch.maximum(x, ids[..., None]),
        ids / 2,
        (ids - 4) % 3,
        ids.floor(),
        ids.sqrt() * length,
        ~(ids >= 2),
        half * 0.3 + half,
        half + x,
        x.transpose(0, 2).reshape(-1, batch),
        x[:, 1:-1:2],
        x[:, -3:],
        x[:, 0].expand(3, -1, -1),
        torch.cat([x, x[:, : length // 2], torch.full_like(x, 7)], 1),
        x.sum(),
        x.mean((0, -1), True),
        x.amax(1) - x.amin(1),
        x.argmax(-1),
        (ids > 2).sum(1),
        ids.cumsum(1) + torch.arange(length),
        F.gelu(F.linear(x, w, b)),
        F.silu(x @ w) + x.relu(),
        x @ x.mT,
        heads @ one_head.mT,
        x @ b,
        b @ x.mT,
        x.softmax(1) + x.log_softmax(-1),
        F.layer_norm(x, (8,), b, b * 2, 1e-3),
        F.embedding(ids, w),
        F.conv2d(heads, filters, b, (2, 1), 1),
        F.conv1d(x.mT, filters.view(8, 2, 9), padding=4, groups=4),
        F.max_pool2d(heads, 3, 2, 1),
        F.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
        F.scaled_dot_product_attention(heads, one_head, one_head, mask, scale=0.3, enable_gqa=True),
    ]


@pytest.mark.parametrize("target", ["cpu", pytest.param("hip-emu", marks=pytest.mark.slow)])
def test_traced_ops_match_eager_as_shapes_change(programs, tmp_path, target):
    weights = {"w": torch.randn(8, 8), "b": torch.randn(8), "filters": torch.randn(8, 2, 3, 3)}
    save_file(weights, tmp_path / "weights")
    shapes = [(2, 9), (3, 12), (5, 33), (4, 7), (1, 2), (6, 20)]
    calls = [{"ids": torch.randint(8, shape), "x": torch.randn(*shape, 8)} for shape in shapes]
    paths = [tmp_path / str(k) for k in range(len(calls))]
    for inputs, path in zip(calls, paths, strict=True):
        save_file(inputs, path)
    done = run(programs / "traced_ops", tmp_path / "weights", *paths, BRAZE_TARGET=target)
    assert done.stdout.split() == ["1", "2", "2", "2", "3", "3"]
    for inputs, path in zip(calls, paths, strict=True):
        results, expected = load_file(f"{path}.out.safetensors"), traced_ops(**inputs, **weights)
        actual = [results[str(k)] for k in range(len(results))]
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=2e-5)


def check_from_cpp(programs, folder, model, calls, dynamic_shapes=None, tolerance=2e-5):
    """`calls` are keyword arguments. The first is the example."""
    path, inputs, outputs = (folder / name for name in ("model", "in", "out.safetensors"))
    braze.export(model.eval(), (), path, dynamic_shapes, kwargs=calls[0])
    for kwargs in calls:
        save_file(kwargs, inputs)
        run(programs / "examples/run_model", path, inputs, outputs, PATH="")
        with torch.no_grad():
            assert_close_at_scale(
                dict(sorted(load_file(outputs).items())),
                dict(sorted(model(**kwargs).items())),
                tolerance,
            )
    os.remove(path)


def test_a_model_with_cond_and_while_loop(programs, tmp_path):
    class Named(Refiner):
        def forward(self, x, rounds):
            return {"scores": super().forward(x, rounds)}

    calls = [
        {"x": torch.randn(batch, 8) * 0.5, "rounds": torch.tensor(rounds)}
        for batch, rounds in ((4, 2), (1, 0), (30, 7))
    ]
    shapes = {"x": {0: torch.export.Dim("batch")}, "rounds": None}
    check_from_cpp(programs, tmp_path, Named(), calls, shapes)


def texts(batch, length):
    mask = (torch.arange(length) <= length * 0.8).long().repeat(batch, 1)
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.slow),
    ],
)
def test_bert_of_any_length(programs, tmp_path, name):
    model = transformers.AutoModel.from_pretrained(pretrained(name))
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    calls = [texts(*shape) for shape in [(2, 37), (1, 1), (1, 128), (3, 512)]]
    check_from_cpp(programs, tmp_path, model, calls, dict.fromkeys(calls[0], axes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_image_classifier(programs, tmp_path, name):
    model = transformers.AutoModelForImageClassification.from_pretrained(pretrained(name))
    calls = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in (2, 1)]
    check_from_cpp(programs, tmp_path, model, calls, {"pixel_values": {0: torch.export.Dim.AUTO}})


@pytest.mark.slow
def test_diffusion_unet(programs, tmp_path):
    import diffusers

    model = diffusers.UNet2DModel.from_pretrained(pretrained("google/ddpm-cifar10-32"))
    calls = [{"sample": torch.randn(1, 3, 32, 32), "timestep": torch.tensor(t)} for t in (500, 3)]
    check_from_cpp(programs, tmp_path, model, calls, tolerance=1e-4)
