"""The adapter's side of a GPU: tensors on the device, and products that go to AMD's libraries.

There is no ROCm build of PyTorch here, so the tensors are fakes and libamdhip64 is a double.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import braze
from braze import vendor_libraries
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


def layers(x, large, small):
    return F.linear(F.linear(x, large).relu(), small) + 1


@pytest.fixture
def explain_layers(monkeypatch, tmp_path):
    """The CPU stands in for the GPU, and its own matrix product for rocBLAS."""
    monkeypatch.setattr(vendor_libraries, "has_libraries", lambda device: True)
    args = randn(256, 512), randn(512, 512), randn(8, 512)

    def explain(**options):
        options |= {"cache_dir": tmp_path, "fallback": False}
        torch.compiler.reset()
        torch.testing.assert_close(
            braze.compile(layers, **options)(*args), layers(*args), rtol=1e-4, atol=1e-2
        )
        return braze.explain(layers, *args, **options)

    return explain


def test_large_products_go_to_the_library_and_are_shown(explain_layers):
    report = explain_layers()
    assert report.library_calls == ["aten.mm.default"]
    assert [kernel.kind for kernel in report.kernels].count("matmul") == 1
    assert "rocBLAS or MIOpen, through PyTorch: 1 x aten.mm.default" in str(report)


@pytest.mark.parametrize(("times", "library_calls"), [([2, 1], []), ([1, 2], ["aten.mm.default"])])
def test_autotune_races_the_library_once_and_later_compiles_follow(
    explain_layers, monkeypatch, times, library_calls
):
    results = []

    def seconds(call, device):
        results.append(call())
        return times[len(results) - 1]

    monkeypatch.setattr(vendor_libraries, "_seconds", seconds)
    assert explain_layers(autotune=True).library_calls == library_calls
    theirs, [ours] = results
    torch.testing.assert_close(ours, theirs)
    assert explain_layers().library_calls == library_calls


def test_convolutions_and_their_gradients_are_raced_too(monkeypatch, tmp_path):
    monkeypatch.setattr(vendor_libraries, "has_libraries", lambda device: True)
    conv, x = torch.nn.Conv2d(64, 64, 3), randn(2, 64, 34, 34)
    [expected] = torch.autograd.grad(conv(x).sum(), conv.weight)
    compiled = braze.compile(conv, autotune=True, fallback=False, cache_dir=tmp_path)
    [actual] = torch.autograd.grad(compiled(x).sum(), conv.weight)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
    listing = subprocess.check_output(["braze", "cache", "ls", "--cache-dir", tmp_path], text=True)
    assert "aten.convolution.default" in listing and "aten.convolution_backward.default" in listing
