"""The wheel, the GPU pack and the git install, each used outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from braze._torch.release import check
from manual import ROOT
from processes import run

# The libraries are listed after a matmul in oneDNN, and a parallel op in each of the two.
PROBE = """
import json, runpy, braze, torch
runpy.run_path("demo.py", run_name="__main__")
conv, x = torch.nn.Conv2d(6, 6, 9, groups=2), torch.randn(4, 6, 50, 50)
with torch.no_grad():
    assert "oneDNN" in str(braze.explain(conv, x))
    torch.testing.assert_close(braze.compile(conv)(x), conv(x))
    import onnxruntime
    torch.onnx.export(conv, (x,), "conv.onnx", input_names=["x"], dynamo=False)
    torch.testing.assert_close(braze.load("conv.onnx")(x), conv(x))
    onnxruntime.register_execution_provider_library("braze", braze.onnxruntime_library())
    session = onnxruntime.InferenceSession("conv.onnx", providers=["braze"], enable_fallback=0)
    assert session.get_providers()[0] == "braze"
    torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), conv(x))
    braze.export(conv, (x,), "conv.braze")
    torch.testing.assert_close(braze.load("conv.braze")(x), conv(x))
try:
    braze.compile(lambda x, i: x[i])(x, torch.tensor([7]))
except IndexError:
    files = {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
    print(json.dumps({"package": braze.__file__, "files": sorted(files), **braze.stats()}))
"""


def without_the_checkout():
    return {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "CONDA", "CXX"))}


def probe(python, folder, **variables):
    shutil.copy(ROOT / "examples/demo.py", folder)
    done = subprocess.run(
        [python, "-c", PROBE],
        cwd=folder,
        env=without_the_checkout() | {"BRAZE_CACHE_DIR": str(folder / "cache")} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout.rpartition("{")[0])
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["kernels_compiled"] > 0 and report["fallbacks"] == 0
    assert report["package"].startswith(str(folder))
    assert not [file for file in report["files"] if file.startswith(str(ROOT))]
    return report


@pytest.fixture(scope="module")
def pack():
    run(ROOT / "dev", "pack", timeout=3600)
    return ROOT / "dist/braze-gpu.pyz"


@pytest.fixture(scope="module")
def wheel(pack):
    """The one that the pack was made from."""
    return max(pack.parent.glob("*abi3*.whl"), key=os.path.getmtime)


def run_pack(pack, folder, *args):
    command = [sys.executable, shutil.copy(pack, folder), "--jobs", "1", "--logs", "logs", *args]
    variables = without_the_checkout() | {"PATH": "", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.slow
def test_the_pack_runs_each_kind_of_part_in_the_emulator(pack, tmp_path):
    assert pack.stat().st_size < 64 * 2**20
    parts = ["tests", "sweeps", "pitfalls", "models", "memcheck", "total_bf16"]
    tests = "gfx942 and (test_scans or slice_of_opinfo or swapped_inputs or layer_norm_bf16)"
    done = run_pack(pack, tmp_path, "--emulator", "-k", tests, *parts)
    assert done.returncode == 0, done.stdout + done.stderr
    summary = (tmp_path / "logs/summary.txt").read_text().splitlines()
    outcomes = dict(line.split()[:2] for line in summary)
    assert outcomes == dict.fromkeys(parts, "passed") | {"memcheck": "skipped:"}
    tables = (tmp_path / "logs/total_bf16.log").read_text()
    assert all(title in tables for title in ("cold", "device time", "whole call"))


@pytest.mark.slow
def test_the_pack_fails_with_no_gpu_and_if_any_part_does(pack, tmp_path):
    done = run_pack(pack, tmp_path)
    assert done.returncode == 1 and re.search("neither a CUDA nor|finds no GPU", done.stderr)
    done = run_pack(pack, tmp_path, "--emulator", "unknown_f32", "memcheck")
    assert done.returncode == 1 and re.search(r"unknown_f32 +FAILED", done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.13", "2.16"])
def test_the_wheel_runs_beside_pypis_pytorch_with_no_compiler(wheel, tmp_path, release):
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "omp.so" in name]
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    packages = [wheel, f"torch=={release}.*", "transformers", "onnx", "onnxruntime"]
    run(python, "-m", "pip", "install", "--no-compile", *packages, PYTHONPATH="", timeout=3600)

    files = probe(python, tmp_path, PATH=str(python.parent))["files"]
    openmp = [file for file in files if "omp" in os.path.basename(file).split(".")[0][:8]]
    assert len(openmp) == 1, openmp
    inside = run("ldd", *tmp_path.glob("venv/lib/*/site-packages/braze/*.so*")).stdout
    assert sys.prefix not in inside and "not found" not in inside
    doctor = run(python.parent / "braze", "doctor", "--json", PATH="", PYTHONPATH="").stdout
    assert "torch/lib" in json.loads(doctor)["openmp"] and len(json.loads(doctor)["build"]) == 40
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.slow
def test_pip_installs_from_git_in_the_projects_environment(tmp_path):
    source = f"git+file://{ROOT}"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site"]
    run(*install, source, PYTHONPATH="", TMPDIR=tmp_path, CCACHE_BASEDIR=tmp_path, timeout=3600)
    probe(sys.executable, tmp_path, PYTHONPATH=str(tmp_path / "site"))


def test_missing_libraries_are_named_with_how_to_get_them(tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "PACKAGE")]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", *nowhere]
    done = subprocess.run([*command, "-G", "Ninja"], capture_output=True, text=True)
    assert done.returncode != 0
    assert all(word in done.stderr for word in ("conda install", "llvmdev=19", "onednn", "spdlog"))


def test_a_release_of_pytorch_that_is_out_of_range_is_named():
    with pytest.raises(ImportError, match=r"2\.11 to .* this is PyTorch 2\.9\.1"):
        check("2.9.1+cpu")
    with pytest.warns(UserWarning, match=r"not been tested with 3\.0"):
        check("3.0.0.dev1")
