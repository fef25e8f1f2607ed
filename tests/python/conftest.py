import os
import re

import pytest
import torch

pytest.register_assert_rewrite("attention_gradients", "eager", "gpu_places", "processes")


def pytest_addoption(parser):
    parser.addoption("--target", help="the target of the tests that name none, such as hip-emu")
    parser.addoption("--gpu", action="store_true", help="run the GPU's tests on one, not emulated")
    parser.addoption("--emulator", action="store_true", help="run what --gpu would, but emulated")


def only_gpu_tests(config):
    return config.getoption("gpu") or config.getoption("emulator")


def pytest_configure(config):
    # A graph that ran in PyTorch would match eager whatever braze does.
    config.addinivalue_line("filterwarnings", "error::braze.FallbackWarning")
    if config.getoption("gpu"):
        if not torch.cuda.is_available():
            raise pytest.UsageError("--gpu needs a GPU, and a CUDA or ROCm build of PyTorch")
        torch.backends.cudnn.allow_tf32 = False  # The tolerances are float32's.


def pytest_ignore_collect(collection_path, config):
    """The other files import packages that a GPU machine need not have."""
    if only_gpu_tests(config) and collection_path.match("test_*.py"):
        return not re.search(r"def \w+\([^)]*\bplace\b", collection_path.read_text()) or None
    return None


def pytest_generate_tests(metafunc):
    """A test that takes `place` runs on each architecture of its marker, or else on two."""
    if "place" in metafunc.fixturenames:
        from gpu_places import BOTH_WAVE_SIZES, Place, places

        config, find_marker = metafunc.config, metafunc.definition.get_closest_marker
        marker = find_marker("architectures")
        found = places(marker.args if marker else BOTH_WAVE_SIZES, config.getoption("gpu"))
        if find_marker("also_on_cpu") and not only_gpu_tests(config):
            found.insert(0, Place(config.getoption("target") or "cpu", "cpu"))
        metafunc.parametrize("place", found, ids=[place.target for place in found])


def pytest_collection_modifyitems(config, items):
    if only_gpu_tests(config):
        items[:] = [item for item in items if "place" in item.fixturenames]


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory, pytestconfig):
    """Keeps the tests away from the user's cache and BRAZE_ variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BRAZE_")]:
            patch.delenv(name)
        patch.setenv("BRAZE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if target := pytestconfig.getoption("target"):
            patch.setenv("BRAZE_TARGET", target)
        yield


@pytest.fixture(autouse=True)
def _fresh_start():
    """Without a reset, Dynamo stops compiling a function that many tests share."""
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=[False, True], ids=["own_kernels", "libraries"])
def vendor_libraries(request, place):
    """Each value of that option. It is on by default."""
    if request.param and place.device == "cpu":
        pytest.skip("the emulator has no vendor libraries")
    return request.param
