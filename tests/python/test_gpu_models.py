"""Small models of real architectures, on the GPU's kernels and on its vendor's libraries."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers

from eager import assert_close_at_scale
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
def test_model(place, vendor_libraries, build, dtype):
    model, x = build()
    model = model.eval().to(dtype)

    def result(model, dtype, run=first_result):
        return run(model, x.to(dtype) if x.is_floating_point() else x).double()

    truth = (
        result(copy.deepcopy(model).double(), torch.float64) if dtype == torch.bfloat16 else None
    )
    expected = result(model, dtype)
    actual = result(model, dtype, place.compile(first_result, vendor_libraries=vendor_libraries))
    if truth is None:
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=2e-5 * float(expected.abs().max())
        )
    else:
        # Rounding to bfloat16 is most of the error, so braze's may not be much above eager's.
        assert (actual - truth).norm() < 1.5 * (expected - truth).norm()


@pytest.mark.parametrize("build", [causal_llama, pytest.param(masked_bert, marks=slow)])
def test_backward_pass(place, vendor_libraries, build):
    model, ids = build(), batch()
    expected = loss_and_gradients(model, loss_of(model, ids))
    compiled = place.compile(loss_of, vendor_libraries=vendor_libraries)
    actual = loss_and_gradients(model, compiled(model, ids))
    assert_close_at_scale(actual, expected, 2e-5)


@slow
def test_backward_pass_of_a_resnet(place, vendor_libraries):
    (model, images), labels = resnet(), torch.tensor([3, 7])

    def loss(model, images, labels):
        return F.cross_entropy(model(images), labels)

    def step(model, fn):
        results = loss_and_gradients(model, fn(model, images, labels))
        return results, [buffer.cpu() for buffer in model.buffers()]

    expected = step(copy.deepcopy(model), loss)
    actual = step(model, place.compile(loss, vendor_libraries=vendor_libraries))
    assert_close_at_scale(actual, expected, 1e-4)
