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


@pytest.fixture(scope="module")
def hip_double(tmp_path_factory):
    library = tmp_path_factory.mktemp("double") / "libamdhip64.so"
    source = HERE.parent / "core/hip_double/hip_double.cpp"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{HERE.parents[1]}", "-o", library]
    subprocess.run([os.environ.get("CXX", "c++"), source, *flags], check=True)
    return library


def test_graphs_on_a_device(hip_double):
    """A process keeps the first libamdhip64 that it meets, so these have one of their own."""
    command = [sys.executable, HERE / "on_hip_double.py", hip_double]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
def test_without_a_gpu_the_hip_target_says_so():
    with pytest.raises(Exception, match="HIP cannot find a GPU"):
        braze.compile(torch.relu, target="hip", fallback=False)(randn(3))
    torch.compiler.reset()
    with pytest.warns(braze.FallbackWarning, match="HIP cannot find a GPU"):
        assert torch.equal(braze.compile(torch.relu, target="hip")(randn(3)), randn(3).relu())


@pytest.mark.parametrize("target", ["gpu", "cpu:gfx942", "hip:", "hip:gfx1", "hip-emu:sm_90"])
def test_a_bad_target_lists_the_good_ones(target):
    with pytest.raises(ValueError, match=r"gfx942|hip-emu\["):
        braze.compile(torch.relu, target=target)
