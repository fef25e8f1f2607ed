"""Forward and backward passes together, as training loops use them."""

import copy
import functools
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

import braze
from eager import assert_close_at_scale
from small_models import batch, causal_llama, loss_and_gradients, loss_of, masked_bert

natively = functools.partial(braze.compile, fallback=False, fullgraph=True)


def saved_by(fn, *args):
    saved = []
    with saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        fn(*args)
    return saved


def saved_bytes(fn, *args):
    storages = [x.untyped_storage() for x in saved_by(fn, *args)]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize("build", [masked_bert, causal_llama])
def test_one_compilation_trains_on_every_length(build):
    model, compiled = build(), natively(loss_of, dynamic=True)
    compiled(model, batch()).backward()
    with torch.compiler.set_stance("fail_on_recompile"):
        for ids in map(batch, (19, 5, 140)):
            expected = loss_and_gradients(model, loss_of(model, ids))
            assert_close_at_scale(loss_and_gradients(model, compiled(model, ids)), expected, 2e-5)


def test_autocast_is_as_accurate_as_in_eager():
    model, ids = masked_bert(), batch()

    def gradients(run, enabled=True):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            loss = run(model, ids)
        return loss_and_gradients(model, loss)[1]

    truth = gradients(loss_of, enabled=False)
    error = (gradients(natively(loss_of)) - truth).norm()
    assert 0.2 < error / (gradients(loss_of) - truth).norm() < 1.5


def test_gradients_accumulate_and_a_graph_can_be_retained():
    model = nn.Sequential(nn.Linear(9, 70), nn.GELU(), nn.LayerNorm(70), nn.Linear(70, 3))
    batches = torch.randn(2, 40, 9)

    def accumulated(run):
        model.zero_grad()
        first, second = (run(x).square().mean() for x in batches)
        first.backward()
        second.backward(retain_graph=True)
        second.backward()
        return [weight.grad for weight in model.parameters()]

    assert_close_at_scale(accumulated(natively(model)), accumulated(model), 1e-5)


@pytest.mark.parametrize("momentum", [0.1, 0.9])
def test_batch_norm_keeps_its_running_statistics(momentum):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8, momentum=momentum), nn.SiLU()]
    theirs = nn.Sequential(*layers, nn.Conv2d(8, 8, 3, 1, 1), nn.MaxPool2d(2))
    ours = copy.deepcopy(theirs)
    compiled = natively(ours)
    for x in torch.randn(3, 4, 3, 13, 12):
        expected = loss_and_gradients(theirs, theirs(x).square().mean())
        assert_close_at_scale(loss_and_gradients(ours, compiled(x).square().mean()), expected, 2e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(999,), (70, 3), (5, 4, 200)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_dropout_works_its_mask_out_again(shape, dynamic):
    drop = natively(lambda x: F.dropout(x, 0.5), dynamic=dynamic)
    x = torch.ones(shape, requires_grad=True)
    y = drop(x)
    y.sum().backward()
    assert set(y.flatten().tolist()) == {0, 2}
    assert torch.equal(x.grad, y)
    assert saved_bytes(drop, x) <= x.nbytes / 3 / (1 if dynamic else 20)


def test_dropout_masks_are_independent():
    x = torch.ones(2, 300, 400)
    drop = natively(lambda x: torch.cat((F.dropout(x, 0.3), F.dropout(x, 0.3))))
    kept = (torch.cat((drop(x), drop(x))) != 0).double()
    assert kept.mean() == pytest.approx(0.7, abs=3e-3)
    for axis in range(3):
        for distance in (1, 2, 4):
            pair = torch.stack((kept.flatten(), kept.roll(distance, axis).flatten()))
            assert pair.corrcoef()[0, 1].abs() < 6e-3


def test_a_model_with_dropout_gets_the_gradient_of_its_own_loss():
    model, ids, compiled = masked_bert(dropout=0.3), batch(), natively(loss_of)

    def loss(seed=1):
        torch.manual_seed(seed)
        return compiled(model, ids)

    start, gradient = loss_and_gradients(model, loss())
    assert loss(seed=2) != start
    weights, step = nn.utils.parameters_to_vector(model.parameters()), 1e-3
    ends = []
    for sign in (1, -1):
        moved = weights + sign * step * gradient / gradient.norm()
        nn.utils.vector_to_parameters(moved, model.parameters())
        ends.append(loss().item())
    assert (ends[0] - ends[1]) / (2 * step) == pytest.approx(gradient.norm().item(), rel=2e-3)


def test_verify_follows_dropout():
    natively(loss_of, verify=True)(model := masked_bert(dropout=0.3), batch()).backward()
    assert model.cls.predictions.bias.grad.any()


def noisy_block(x, weight):
    hidden = F.dropout(F.gelu(x @ weight), 0.5).view(2, 2, 16, 32)
    hidden = F.scaled_dot_product_attention(hidden, hidden, hidden, dropout_p=0.5)
    return (hidden.reshape(x.shape) + torch.rand_like(x)).sin()


@pytest.mark.parametrize("where", ["inside", "outside", "reentrant"])
def test_a_checkpoint_changes_no_gradient(where):
    args = [torch.randn(size, 32, requires_grad=True) for size in (64, 32)]

    def gradients(run):
        torch.manual_seed(1)
        leaves = [x.detach().requires_grad_() for x in args]
        run(*leaves).square().sum().backward()
        return [x.grad for x in leaves]

    plain = natively(noisy_block)
    if where == "inside":
        kept = natively(lambda *args: checkpoint(noisy_block, *args, use_reentrant=False))
    else:
        kept = functools.partial(checkpoint, plain, use_reentrant=where == "reentrant")
    assert_close_at_scale(gradients(kept), gradients(plain), 1e-5)
    assert saved_bytes(kept, *args) < saved_bytes(plain, *args)


@pytest.mark.parametrize("build", [functools.partial(masked_bert, 0.1), causal_llama])
def test_less_is_saved_than_in_eager(build):
    args = (build(), batch(64))
    assert saved_bytes(natively(loss_of), *args) < saved_bytes(loss_of, *args)


def test_cross_entropy_saves_only_the_logits():
    logits, targets = torch.randn(9, 300, requires_grad=True), torch.tensor([-100, *range(8)])
    compiled = natively(lambda x, y: F.cross_entropy(x, y))
    large = [x for x in saved_by(compiled, logits, targets) if x.numel() > 9]
    assert [x.data_ptr() for x in large] == [logits.data_ptr()]
    torch.testing.assert_close(
        *(torch.autograd.grad(f(logits, targets), logits) for f in (compiled, F.cross_entropy))
    )


def test_saved_tensors_are_freed_during_the_backward_pass():
    alive, storages = [], []

    @torch.library.custom_op("braze_tests::look", mutates_args=())
    def look(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(storage() is not None for storage in storages))
        return x.clone()

    look.register_fake(torch.empty_like)
    look.register_autograd(lambda ctx, gradient: look(gradient))

    def network(x, weight):
        x = look(x)
        for _ in range(8):
            x = (x @ weight).tanh()
        return x.sum()

    def note(x):
        if len(x) == 8192 or x.shape[-1] == 8192:
            storages.append(weakref.ref(x.untyped_storage()))
        return x.detach()

    x, weight = (torch.randn(size, 64, requires_grad=True) for size in (8192, 64))
    with saved_tensors_hooks(note, lambda x: x):
        loss = braze.compile(network, fullgraph=True)(x, weight)
    loss.backward()
    assert len(storages) >= 8
    assert alive[-1] <= 1


@pytest.mark.parametrize("rows", [(4, 128), (3, 96)])
def test_the_backward_of_a_norm_sums_for_its_weights_and_for_a_bias_in_the_same_pass(rows):
    def gradients(grad, x, mean, deviation, weight):
        of_x, *others = torch.ops.aten.native_layer_norm_backward(
            grad, x, [256], mean, deviation, weight, weight, [True] * 3
        )
        return of_x, *others, of_x.flatten(0, 1).sum(0)

    args = [*torch.randn(2, *rows, 256), *torch.rand(2, *rows, 1), torch.randn(256)]
    assert_close_at_scale(natively(gradients)(*args), gradients(*args), 1e-5)
    kernels = braze.explain(gradients, *args).kernels
    assert sum(kernel.bytes >= args[0].nbytes for kernel in kernels) == 1
