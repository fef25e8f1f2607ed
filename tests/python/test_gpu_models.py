"""Small models of real architectures, and the sweeps, on the HIP kernels."""

import copy
import random

import pytest
import timm
import torch
import transformers

import opinfo_sweep
from eager import assert_close_at_scale
from gpu_places import BOTH_WAVE_SIZES
from random_programs import difference
from small_models import SIZES, batch, causal_llama, loss_and_gradients, loss_of, masked_bert

slow = pytest.mark.slow


def bert():
    return transformers.BertModel(transformers.BertConfig(**SIZES)), torch.randint(100, (2, 19))


def llama():
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaForCausalLM(config), torch.randint(100, (2, 70))


def vit():
    settings = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 3}
    return timm.models.VisionTransformer(**settings, num_classes=10), torch.randn(2, 3, 32, 32)


def resnet():
    settings = {"channels": (16, 16, 32, 32), "num_classes": 10, "zero_init_last": False}
    return timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), **settings), torch.randn(
        2, 3, 40, 40
    )


def first_result(model, x):
    result = model(x)
    return result if isinstance(result, torch.Tensor) else result[0]


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=slow)])
@pytest.mark.parametrize("build", [bert, llama, vit, resnet])
@torch.no_grad()
def test_model(place, build, dtype):
    model, x = build()
    model = model.eval().to(dtype)

    def result(model, dtype, run=first_result):
        return run(model, x.to(dtype) if x.is_floating_point() else x).double()

    truth = (
        result(copy.deepcopy(model).double(), torch.float64) if dtype == torch.bfloat16 else None
    )
    expected = result(model, dtype)
    actual = result(model, dtype, place.compile(first_result))
    if truth is None:
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=2e-5 * float(expected.abs().max())
        )
    else:
        # Rounding to bfloat16 is most of the error, so braze's may not be much above eager's.
        assert (actual - truth).norm() < 1.5 * (expected - truth).norm()


@pytest.mark.parametrize("build", [causal_llama, pytest.param(masked_bert, marks=slow)])
def test_backward_pass(place, build):
    model, ids = build(), batch()
    expected = loss_and_gradients(model, loss_of(model, ids))
    actual = loss_and_gradients(model, place.compile(loss_of)(model, ids))
    assert_close_at_scale(actual, expected, 2e-5)


@pytest.fixture(params=BOTH_WAVE_SIZES)
def _emulated(request, monkeypatch):
    monkeypatch.setenv("BRAZE_TARGET", f"hip-emu:{request.param}")


@pytest.mark.usefixtures("_emulated")
@pytest.mark.parametrize("count", [6, pytest.param(None, marks=slow)])
def test_opinfo_on_the_emulator(count):
    entries = opinfo_sweep.entries(torch.float32)
    chosen = random.Random(5).sample(entries, count) if count else entries
    outcomes = [opinfo_sweep.run(entry, torch.float32) for entry in chosen]
    assert [outcome for outcome in outcomes if outcome.status == "wrong"] == []
    statuses = [outcome.status for outcome in outcomes]
    assert statuses.count("native") > (0 if count else 4) * statuses.count("fallback")


@pytest.mark.usefixtures("_emulated")
@pytest.mark.parametrize(
    "seeds",
    [range(10), *(pytest.param(range(k, k + 100), marks=slow) for k in range(0, 1000, 100))],
    ids=str,
)
def test_random_programs_on_the_emulator(seeds):
    reports = list(filter(None, map(difference, seeds)))
    assert not reports, "\n\n".join(reports)
