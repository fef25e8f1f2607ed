import os

import pytest
import torch

pytest.register_assert_rewrite("attention_gradients", "eager", "gpu_places", "processes")


def pytest_addoption(parser):
    parser.addoption("--target", help="the target of the tests that name none, such as hip-emu")
    parser.addoption("--gpu", action="store_true", help="run the GPU's tests on one, not emulated")


def pytest_configure(config):
    # A graph that ran in PyTorch would match eager whatever braze does.
    config.addinivalue_line("filterwarnings", "error::braze.FallbackWarning")
    if config.getoption("gpu") and not (torch.version.hip and torch.cuda.is_available()):
        raise pytest.UsageError("--gpu needs an AMD GPU and a ROCm build of PyTorch")


def pytest_generate_tests(metafunc):
    """A test that takes `place` runs on each architecture of its marker, or else on two."""
    if "place" in metafunc.fixturenames:
        from gpu_places import BOTH_WAVE_SIZES, places

        marker = metafunc.definition.get_closest_marker("architectures")
        found = places(marker.args if marker else BOTH_WAVE_SIZES, metafunc.config.getoption("gpu"))
        metafunc.parametrize("place", found, ids=[place.target for place in found])


def pytest_collection_modifyitems(config, items):
    if config.getoption("gpu"):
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
