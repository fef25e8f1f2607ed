"""The adapter's side of a GPU: tensors on the device.

There is no ROCm build of PyTorch here, so the tensors are fakes and libamdhip64 is a double.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import braze
from op_checks import randn

HERE = Path(__file__).parent


@pytest.mark.parametrize(("vendor", "name"), [("hip", "amdhip64"), ("cuda", "cuda")])
def test_graphs_on_a_device(tmp_path, vendor, name):
    """A process keeps the first copy of a library that it meets, so these have one of their own."""
    library = tmp_path / f"lib{name}.so"
    sources = [HERE.parent / f"core/gpu_double/{part}.cpp" for part in ("gpu_double", vendor)]
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{HERE.parents[1]}", "-o", library]
    subprocess.run([os.environ.get("CXX", "c++"), *sources, *flags], check=True)
    command = [sys.executable, HERE / "on_gpu_double.py", vendor, library]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("target", "device_file", "words"),
    [
        ("hip", "/dev/kfd", "HIP cannot find a GPU"),
        ("cuda", "/dev/nvidiactl", "install NVIDIA's driver|CUDA cannot find a GPU"),
    ],
)
def test_without_a_gpu_its_target_says_so(target, device_file, words):
    if Path(device_file).exists():
        pytest.skip("this machine has such a GPU")
    with pytest.raises(Exception, match=words):
        braze.compile(torch.relu, target=target, fallback=False)(randn(3))
    torch.compiler.reset()
    with pytest.warns(braze.FallbackWarning, match=words):
        assert torch.equal(braze.compile(torch.relu, target=target)(randn(3)), randn(3).relu())


@pytest.mark.parametrize("target", ["gpu", "cpu:gfx942", "hip:", "hip:gfx1", "cuda:gfx942"])
def test_a_bad_target_lists_the_good_ones(target):
    with pytest.raises(ValueError, match=r"written as (gfx|sm_)|hip-emu\["):
        braze.compile(torch.relu, target=target)
