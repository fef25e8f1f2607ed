"""Calls that are captured and replayed: against a double of torch.cuda, or on a card."""

import copy
import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import attention_double
import braze
from braze._gpu import replay, vendor_libraries
from braze.options import parse_options
from cuda_graph_double import Double, Stream
from eager import assert_same
from op_checks import randn
from small_models import batch, causal_llama, loss_and_gradients, loss_of, masked_bert


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))


@pytest.fixture
def double(monkeypatch):
    monkeypatch.setattr(vendor_libraries, "has_libraries", lambda device: True)
    monkeypatch.setattr(replay, "_FEWEST_LAUNCHES", 1)
    return Double(monkeypatch)


def replayed(fn, dynamic=False, **options):
    return braze.compile(fn, dynamic=dynamic, fullgraph=True, replay=True, **options)


def layer(x, w):
    return (x.sin() @ w).relu() + 1


def test_the_modes_that_replay_are_those_of_pytorch():
    for mode, settings in torch._inductor.list_mode_options().items():
        assert parse_options({}, mode).replay == settings.get("triton.cudagraphs", False)


def test_on_the_cpu_nothing_is_captured():
    compiled = torch.compile(layer, backend="braze", mode="reduce-overhead")
    for seed in range(4):
        assert_same(compiled, layer, randn(4, 8, seed=seed), randn(8, 8))


def test_results_outlive_later_replays(double):
    compiled, w = torch.compile(layer, backend="braze", mode="reduce-overhead"), randn(8, 8)
    inputs = [randn(4, 8, seed=seed) for seed in range(6)]
    results = [compiled(x, w) for x in inputs]
    torch.testing.assert_close(results, [layer(x, w) for x in inputs])
    assert (double.captures, double.replays) == (1, 4)


def test_an_argument_that_stays_put_is_read_in_place_until_it_moves(double, capfd):
    compiled, x, w = replayed(layer, log="replay=info"), randn(4, 8), randn(8, 8)
    for _ in range(4):
        x.add_(1)
        torch.testing.assert_close(compiled(x, w), layer(x, w))
    assert double.replays == 2 and "copies 0 arguments" in capfd.readouterr().err
    for moved in [randn(4, 8, seed=seed) for seed in range(1, 6)]:
        torch.testing.assert_close(compiled(moved, w), layer(moved, w))
    assert (double.captures, double.replays) == (2, 5)
    assert "copies 1 arguments" in capfd.readouterr().err


def aliases(x, w):
    y = x.sin() @ w
    z, exact = y.cos(), -x
    return (
        y,
        y.t(),
        y,
        z[1:],
        z[:, ::2],
        x[1:].t(),
        x,
        z.sum() > 0,
        exact,
        exact.view(torch.int32),
        3,
    )


def changes(x, w):
    x.mul_(2)
    return x[0], x @ w


@pytest.mark.parametrize("fn", [layer, aliases, changes, lambda x, w: (x @ w).t().exp()])
@pytest.mark.parametrize(
    "make", [lambda x: x[:4, :8].clone(), lambda x: x[1:5, ::2], lambda x: x[:, :4].t().clone()]
)
def test_strides_aliasing_and_changed_inputs_are_eagers(double, fn, make):
    compiled, kept = replayed(fn), []

    def keeping(*args):
        kept.append(args)  # No address comes twice.
        return compiled(*args)

    for seed in range(4):
        assert_same(keeping, fn, make(randn(8, 16, seed=seed)), randn(8, 8))
    assert double.replays == 2


def test_an_expanded_argument_is_copied_in(double):
    compiled, w = replayed(layer), randn(8, 8)
    for x in [randn(8, seed=seed).expand(4, 8) for seed in range(4)]:
        torch.testing.assert_close(compiled(x, w), layer(x, w))
    assert double.replays == 2


def test_state_in_place_changes_once_in_each_call(double):
    compiled, total = replayed(lambda total, x: total.add_(x).sum()), torch.zeros(5)
    assert [float(compiled(total, torch.ones(5))) for _ in range(5)] == [5, 10, 15, 20, 25]
    assert double.replays == 3


@torch.no_grad()
def test_moved_parameters_are_noticed_and_never_copied(double, capfd):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), randn(4, 8)
    compiled, old = replayed(model, log="replay=info"), []
    for seed in range(3):
        old.append(model[0].weight.data)
        model[0].weight.data = randn(8, 8, seed=seed)
        for _ in range(3):
            torch.testing.assert_close(compiled(x), model(x))
    assert (double.captures, double.replays) == (3, 3)
    assert capfd.readouterr().err.count("copies 0 arguments") == 3
    assert double.pools[0] is None and all(double.pools[1:])


@torch.no_grad()
def test_changed_frozen_weights_are_noticed(double):
    w, x = nn.Parameter(randn(8, 8)), randn(4, 8)
    compiled = replayed(lambda x, w: x @ w.tanh().exp() + 1, freeze=True)
    for captures in (1, 2):
        for _ in range(4):
            torch.testing.assert_close(compiled(x, w), x @ w.tanh().exp() + 1)
        assert (double.captures, double.replays) == (captures, 2 * captures)
        w.neg_()


def test_random_ops_draw_as_they_do_without_replay(double):
    def draws(compiled):
        torch.manual_seed(3)
        return [compiled(x) for _ in range(5)]

    def fn(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    x = randn(64)
    actual = draws(replayed(fn))
    assert double.replays == 3 and not torch.equal(actual[-1], actual[-2])
    torch.testing.assert_close(actual, draws(braze.compile(fn)), rtol=0, atol=0)


def test_each_size_has_a_capture_up_to_a_limit(double, monkeypatch, capfd):
    monkeypatch.setattr(replay, "_MOST_CAPTURES", 3)
    compiled, w = replayed(layer, dynamic=True, log="replay=info"), randn(8, 8)
    for x in [randn(rows, 8, seed=seed) for seed in range(3) for rows in range(2, 7)]:
        torch.testing.assert_close(compiled(x, w), layer(x, w))
    assert (double.captures, double.replays) == (3, 3)
    assert capfd.readouterr().err.count("it has 3 captures already") == 1


def train(model, ids, compiled, steps=5):
    """Asserts that each step has eager's gradients."""
    for _ in range(steps):
        ids = ids.roll(1)
        expected = loss_and_gradients(model, loss_of(model, ids))
        actual = loss_and_gradients(model, compiled(model, ids))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.mul_(1.01)


def test_both_passes_of_a_training_step_are_replayed(double):
    train(causal_llama(), batch(), replayed(loss_of), steps=10)
    assert double.captures >= 2 and double.replays > 8


def test_two_forward_passes_may_wait_for_their_backward_passes(double):
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    twin = copy.deepcopy(model)
    compiled = replayed(model)
    for each in (compiled, twin):
        sum(each(randn(4, 8, seed=seed)).square().sum() for seed in range(6)).backward()
    assert double.replays >= 4
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(model[2:][1].weight.grad, twin[3].weight.grad)
    torch.testing.assert_close(model[1].weight.grad, twin[1].weight.grad)


def test_a_capture_made_in_inference_mode_serves_outside_it(double):
    compiled, w = replayed(layer), randn(8, 8)
    inputs = [randn(4, 8, seed=seed) for seed in range(3)]
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            torch.testing.assert_close(
                [compiled(x, w) for x in inputs], [layer(x, w) for x in inputs]
            )
    assert double.replays >= 2


def test_threads_take_turns(double):
    compiled, w = replayed(layer), randn(64, 64)
    inputs = [randn(32, 64, seed=seed) for seed in range(100)]
    compiled(inputs[0], w)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda x: compiled(x, w), inputs))
    torch.testing.assert_close(results, [layer(x, w) for x in inputs])
    assert double.replays > 90


def test_a_replay_on_another_stream_waits_for_the_last(double):
    compiled, x, w = replayed(layer), randn(4, 8), randn(8, 8)
    first, second = Stream(), Stream()
    for stream in (first, first, first, first, second, second, first):
        with double.stream(stream):
            compiled(x, w)
    assert (first.awaited, second.awaited) == ([second], [first])


def test_the_graph_cache_keeps_it(double):
    for hits in (0, 1):
        torch.compiler.reset()
        before, compiled = braze.stats()["graph_cache_hits"], replayed(changes)
        for seed in range(8):
            assert_same(compiled, changes, randn(4, 8, seed=seed), randn(8, 8))
        assert braze.stats()["graph_cache_hits"] - before == hits
        assert double.replays > 0
        double.replays = 0


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: torch.special.airy_ai(x + 1), "special_airy_ai.default runs in PyTorch"),
        (lambda x: x.nonzero() + 1, "nonzero.default runs in PyTorch"),
        (lambda x: x * (x > 0).sum().item(), "reads a number out of a tensor"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "higher_order.cond"),
        (lambda x: x.as_strided((2,), (1,), 1) + 1, "as_strided may reach past"),
        (lambda x: x.t(), "too few launches"),
    ],
)
def test_what_cannot_be_captured_runs_as_usual_and_says_why(double, capfd, fn, reason):
    compiled = replayed(fn, log="replay=info")
    for seed in range(4):
        assert_same(compiled, fn, randn(4, 8, seed=seed))
    assert double.captures == 0 and capfd.readouterr().err.count(reason) == 1


def test_the_vendors_dropout_is_not_captured_apart_from_its_backward(double, capfd):
    x = randn(1, 2, 8, 8).requires_grad_()
    with attention_double.chosen("efficient"):
        attend = functools.partial(F.scaled_dot_product_attention, dropout_p=0.5)
        compiled = replayed(lambda x: attend(x, x, x), log="replay=info")
        for _ in range(3):
            compiled(x)
    assert double.captures == 0 and "dropout's seed" in capfd.readouterr().err


def test_inside_another_capture_it_only_launches(double, capfd):
    compiled, args = replayed(layer, log="replay=info"), (randn(4, 8), randn(8, 8))
    double.thread.capturing = "the caller's graph"
    for _ in range(4):
        assert_same(compiled, layer, *args)
    assert double.captures == 0 and "already being captured" in capfd.readouterr().err


def test_a_failed_capture_is_not_tried_again(double, capfd):
    double.failure = RuntimeError("operation not permitted when stream is capturing")
    compiled = replayed(changes, log="replay=info")
    for seed in range(5):
        assert_same(compiled, changes, randn(4, 8, seed=seed), randn(8, 8))
    assert len(double.pools) == 1 and "not permitted" in capfd.readouterr().err


@pytest.fixture
def replays(place, monkeypatch):
    """A list that grows with each replay on the card."""
    if place.device == "cpu":
        pytest.skip("it needs a GPU")
    seen, original = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(original(graph)))
    monkeypatch.setattr(replay, "_FEWEST_LAUNCHES", 1)
    return seen


@pytest.mark.parametrize("libraries", [False, True])
@pytest.mark.parametrize("make", [masked_bert, causal_llama])
def test_on_a_card_a_model_trains(place, replays, make, libraries):
    train(*place.move((make(), batch())), replayed(loss_of, vendor_libraries=libraries), steps=10)
    assert len(replays) > 8


def test_on_a_card_results_changes_and_streams_are_right(place, replays):
    compiled, w = replayed(changes), place.move(randn(8, 8))
    inputs = place.move([randn(4, 8, seed=seed) for seed in range(8)])
    expected = [changes(x.clone(), w) for x in inputs]
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for k, x in enumerate(inputs):
        with torch.cuda.stream(streams[k % 2]):
            results.append(compiled(x, w))
    torch.cuda.synchronize()
    torch.testing.assert_close(results, expected)
    assert len(replays) == 6


def test_on_a_card_random_ops_draw_anew(place, replays):
    compiled, x = replayed(lambda x: F.dropout(x, 0.5) + torch.rand_like(x)), place.move(randn(64))
    assert len({tuple(compiled(x).tolist()) for _ in range(6)}) == 6
    assert len(replays) == 4
