"""Ops that go to the vendor's libraries. Without a card, the CPU and its own ops stand in."""

import contextlib
import gc
import subprocess
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import attention_double
import braze
from braze._backend.graphs import compile_module
from braze._gpu import racing, vendor_libraries
from braze._translate import translator
from braze.options import parse_options
from eager import assert_close_at_scale, assert_same, check
from op_checks import randn
from small_models import batch, causal_llama, loss_and_gradients, loss_of, masked_bert

aten = torch.ops.aten
MM = "aten.mm.default"


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path, request):
    if "place" not in request.fixturenames:
        monkeypatch.setattr(vendor_libraries, "has_libraries", lambda device: True)
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def operands(monkeypatch):
    """The address, strides and whether PyTorch owns the memory, for each operand of each matmul."""
    seen = []

    def watched(op):
        def call(*args):
            seen.append([(x.data_ptr(), x.stride(), x.untyped_storage().resizable()) for x in args])
            return op(*args)

        return call

    for op in (aten.mm.default, aten.bmm.default):
        monkeypatch.setitem(translator._QUICKER, op, watched(op))
    return seen


def recording(fn, **options):
    """The compiled function, and a list that gets the library calls of each of its graphs."""
    calls = []
    parsed = parse_options({"fallback": False} | options)

    def backend(module, inputs):
        return compile_module(
            module, inputs, parsed, lambda graph: calls.append(graph.library_calls)
        )

    torch.compiler.reset()
    return torch.compile(fn, backend=backend, fullgraph=True), calls


def layers(x, large, small):
    return F.linear(F.linear(x, large).relu(), small) + 1


def explain_layers(**options):
    args = randn(16, 32), randn(32, 32), randn(2, 32)
    torch.compiler.reset()
    check(layers, *args, options=options, rtol=1e-4, atol=1e-4)
    return braze.explain(layers, *args, **options)


def test_matmuls_of_any_size_go_to_the_library_and_are_shown():
    report = explain_layers()
    assert (report.library_calls, report.fallbacks) == ([MM, MM], [])
    assert [kernel.kind for kernel in report.kernels] == ["generated", "generated"]
    assert f"library, which is faster: 2 x {MM}" in str(report)


def test_an_option_turns_the_libraries_off():
    report = explain_layers(vendor_libraries=False)
    assert report.library_calls == []
    assert [kernel.kind for kernel in report.kernels].count("matmul") == 2


def test_a_library_op_is_one_host_call_and_copies_no_operand(operands):
    def fn(x, w):
        return (torch.mm(x.sin(), w.t()) + 1).cos()

    x, w = randn(8, 16), randn(4, 16)
    graphs = []
    options = parse_options({})
    compiled = torch.compile(
        fn, backend=lambda *given: compile_module(*given, options, graphs.append)
    )
    torch.testing.assert_close(compiled(x, w), fn(x, w))
    [[(_, strides, is_pytorchs), weight]] = operands
    assert (strides, is_pytorchs) == ((16, 1), False)
    assert weight == (w.data_ptr(), (1, 16), False)
    assert len(graphs[0].compiled.script.host_calls) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_matrix_and_its_transpose_share_a_buffer(operands, dynamic):
    def fn(x, a, b):
        y = x.sin().flatten(0, 1)
        return y @ a, y.t() @ b

    check(fn, randn(2, 4, 16), randn(16, 3), randn(8, 5), dynamic=dynamic)
    (plain, _), (transposed, _) = operands[:2]
    assert plain[0] == transposed[0]
    assert (plain[1], transposed[1]) == ((16, 1), (1, 16))


def test_an_expanded_operand_is_stored_once(operands):
    check(lambda x, w: torch.bmm(x, w.sin().expand(3, 8, 5)), randn(3, 4, 8), randn(8, 5))
    assert operands[0][1][1:] == ((0, 5, 1), False)


def test_a_clone_still_aligns_a_slice(operands):
    check(lambda x, w: x[1:].clone().view(4, 8) @ w, randn(33), randn(8, 5))
    assert operands[0][0][0] % 16 == 0


def changes_its_operand(x, w):
    y = x @ w
    x.add_(1)
    return y, x @ w


def feeds_a_fallback_too(x, w):
    y = x.sin()
    return y @ w, torch.special.airy_ai(y), y.t() @ (y @ w)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        changes_its_operand,
        feeds_a_fallback_too,
        lambda x, w: (x @ w @ w).t(),
        lambda x, w: (y := x.exp(), y @ w, y[::2, :4] @ w[:4]),
        lambda x, w: torch.addmm(w[0].cos(), x, w, alpha=2, beta=0.5) * 2,
        lambda x, w: x.sin()[:0] @ w,
        lambda x, w: x[0].sin().expand(2, 6, 8)[1] @ w,
        lambda x, w: x[0].sin().expand(6, 8).split(3)[1] @ w,
        lambda x, w: x.flatten().cos().unfold(0, 8, 2) @ w,
        lambda x, w: x.flatten().cos().as_strided((3, 8), (2, 1), 4) @ w,
        lambda x, w: torch.ones(3, 8) @ w + x.sum().expand(3, 8) @ w,
    ],
)
def test_operands_of_every_origin(fn, dynamic):
    check(
        fn,
        randn(6, 8),
        randn(8, 8),
        dynamic=dynamic,
        options={"fallback": True},
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_traceback_keeps_an_operands_memory_alive_and_then_frees_it(monkeypatch):
    made = []

    def mm(a, b):
        if made:
            raise RuntimeError("the library has failed")
        result = torch.mm(a, b)
        made.append(weakref.ref(result.untyped_storage()))
        return result

    monkeypatch.setitem(translator._QUICKER, aten.mm.default, mm)
    x, w = randn(4, 8), randn(4, 4)
    with pytest.raises(RuntimeError, match="has failed") as raised:
        braze.compile(lambda x, w: (w @ x).t() @ w)(x, w)
    operand = raised.traceback[-1].locals["a"]
    del raised
    gc.collect()
    assert made[0]() is not None
    torch.testing.assert_close(operand, (w @ x).t())
    del operand
    assert made[0]() is None


def test_verify_allows_for_tf32_only_if_that_is_on(monkeypatch, folder):
    def mm(*operands):
        return torch.mm(*((x.view(torch.int32) & -(2**13)).view(torch.float32) for x in operands))

    monkeypatch.setitem(translator._QUICKER, aten.mm.default, mm)
    args = randn(32, 64), randn(64, 64), randn(64, 64)
    braze.compile(layers, verify=True, tf32=True)(*args)
    with pytest.raises(braze.VerificationError) as raised:
        braze.compile(layers, verify=True, dump_dir=folder)(*args)
    assert "aten.mm" in str(raised.value)


def test_a_cached_graph_still_borrows():
    args = randn(16, 32), randn(32, 32), randn(2, 32)
    check(layers, *args, rtol=1e-4, atol=1e-4)
    torch.compiler.reset()
    hits = braze.stats()["graph_cache_hits"]
    compiled = braze.compile(layers, dynamic=False, fullgraph=True, fallback=False)
    assert_same(compiled, layers, *args, rtol=1e-4, atol=1e-4)
    assert braze.stats()["graph_cache_hits"] == hits + 1
    with torch.profiler.profile() as profile:
        compiled(*args)
    assert not {"aten::copy_", "aten::t"} & {event.name for event in profile.events()}


@pytest.mark.parametrize("make", [masked_bert, causal_llama])
def test_a_model_trains_through_the_libraries(make):
    model, ids = make(), batch()
    compiled, calls = recording(loss_of)
    expected = loss_and_gradients(model, loss_of(model, ids))
    torch.testing.assert_close(
        loss_and_gradients(model, compiled(model, ids)), expected, rtol=1e-4, atol=1e-5
    )
    assert len(calls) == 2 and all(calls)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions_train_in_the_layout_that_they_are_given(layout):
    parts = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3, bias=False)
    model = nn.Sequential(*parts).to(memory_format=layout)
    x = randn(2, 3, 9, 9).contiguous(memory_format=layout)
    compiled, calls = recording(model)
    expected = loss_and_gradients(model, model(x).square().mean())
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        loss = compiled(x).square().mean()
    torch.testing.assert_close(loss_and_gradients(model, loss), expected)
    assert calls == [["aten.convolution.default"] * 2, ["aten.convolution_backward.default"] * 2]
    assert all(x.is_contiguous(memory_format=layout) for x in saved if x.dim() == 4)


class Folded(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 8, bias=False)
        self.low, self.high = nn.Parameter(randn(8, 2)), nn.Parameter(randn(2, 8))

    def forward(self, x):
        return self.second(self.first(x).relu()) @ (self.low @ self.high).tanh()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["aten.addmm.default", MM, MM, MM]),
        ({"freeze": True}, ["aten.addmm.default", MM, MM]),
        ({"quantize": "int8-weights"}, []),
        ({"quantize": "int8-weights", "quantize_skip": "first"}, ["aten.addmm.default"]),
    ],
)
def test_folded_and_quantized_matmuls_stay_with_braze(options, expected):
    model, x = Folded(), randn(4, 16)
    compiled, calls = recording(model, **options)
    with torch.no_grad():
        for _ in range(2):
            assert_close_at_scale(compiled(x), model(x), 0.03 if "quantize" in options else 1e-5)
            model.low.mul_(-2)
    assert calls == [expected]


@pytest.fixture
def rig_races(monkeypatch):
    """Takes the winner, and returns a list that gets the results of the racers."""

    def rig(winner):
        results = []

        def seconds(call, device):
            results.append(call())
            return 1 if ("library", "braze")[(len(results) - 1) % 2] == winner else 2

        monkeypatch.setattr(racing, "_seconds", seconds)
        return results

    return rig


@pytest.mark.parametrize(("winner", "library_calls"), [("braze", []), ("library", [MM, MM])])
def test_autotune_races_the_library_once_and_later_compiles_follow(
    rig_races, winner, library_calls
):
    results = rig_races(winner)
    assert explain_layers(autotune=True).library_calls == library_calls
    theirs, [ours], _, _ = results
    torch.testing.assert_close(ours, theirs)
    assert ours.std() > 0
    assert explain_layers().library_calls == library_calls


def test_a_timing_holds_only_for_its_model_of_card(rig_races, monkeypatch):
    rig_races("braze")
    assert explain_layers(autotune=True).library_calls == []
    monkeypatch.setattr(braze._torch.devices, "describe", lambda device: "another card")
    assert explain_layers().library_calls == [MM, MM]


def test_convolutions_and_their_gradients_are_raced_too(folder):
    conv, x = torch.nn.Conv2d(64, 64, 3), randn(2, 64, 34, 34)
    [expected] = torch.autograd.grad(conv(x).sum(), conv.weight)
    compiled = braze.compile(conv, autotune=True, fallback=False)
    [actual] = torch.autograd.grad(compiled(x).sum(), conv.weight)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
    listing = subprocess.check_output(["braze", "cache", "ls", "--cache-dir", folder], text=True)
    assert "aten.convolution.default" in listing and "aten.convolution_backward.default" in listing


def attention_layer(x, mask, chance, attend=F.scaled_dot_product_attention):
    query, key, value = x.sin().unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
    mask = None if mask is None else mask * 2
    return attend(query, key, value, mask, chance, mask is None).transpose(1, 2).flatten(2).cos()


def attention_step(fn, x, *args):
    torch.manual_seed(1)
    result = fn(x, *args)
    return result, torch.autograd.grad(result.square().sum(), x)


def attention_arguments(family="flash"):
    return randn(2, 12, 48).requires_grad_(), None if family == "flash" else randn(2, 1, 1, 12)


def names_of(family):
    return [[str(attention_double.forward_op(family))], [str(attention_double.backward_op(family))]]


@pytest.mark.parametrize("family", attention_double.FAMILIES)
@pytest.mark.parametrize("chance", [0.0, 0.25])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_vendors_attention_does_both_passes(family, chance, checkpointed):
    def layer(x, mask):
        if checkpointed:
            return checkpoint(attention_layer, x, mask, chance, use_reentrant=False)
        return attention_layer(x, mask, chance)

    def in_eager(x, mask):
        return attention_layer(
            x, mask, chance, lambda *args: attention_double.attend(family, *args)
        )

    args = attention_arguments(family)
    with attention_double.chosen(family):
        compiled, calls = recording(layer)
        torch.testing.assert_close(attention_step(compiled, *args), attention_step(in_eager, *args))
    assert calls == names_of(family)


@pytest.mark.parametrize("family", attention_double.FAMILIES)
@pytest.mark.parametrize("autotune", [False, True])
def test_the_vendors_attention_takes_any_length(rig_races, family, autotune):
    def attend(*args):
        return attention_double.attend(family, *args)

    results = rig_races("library")
    with attention_double.chosen(family):
        compiled, calls = recording(lambda x: attention_layer(x, None, 0.25), autotune=autotune)
        for length in (12, 40, 7):
            x = randn(2, length, 48).requires_grad_()
            torch._dynamo.mark_dynamic(x, 1)
            expected = attention_step(attention_layer, x, None, 0.25, attend)
            torch.testing.assert_close(attention_step(compiled, x), expected)
    assert calls == names_of(family) and len(results) == 2 * autotune


@pytest.mark.parametrize("chance", [0.0, 0.25])
def test_verify_accepts_the_vendors_attention(chance):
    with attention_double.chosen("efficient"):
        compiled, calls = recording(attention_layer, verify=True)
        attention_step(compiled, *attention_arguments("efficient"), chance)
    assert calls == names_of("efficient")


def test_without_a_fused_attention_of_the_vendors_braze_keeps_its_own():
    compiled, calls = recording(attention_layer)
    attention_step(compiled, *attention_arguments(), 0.25)
    assert calls == [[], []]


def test_with_libraries_off_attention_is_brazes():
    with attention_double.chosen("flash"):
        compiled, calls = recording(attention_layer, vendor_libraries=False)
        attention_step(compiled, *attention_arguments(), 0.25)
    assert calls == [[], []]


@pytest.mark.parametrize("winner", ["braze", "library"])
def test_attention_is_raced_with_its_gradients_and_the_winner_does_both(rig_races, winner):
    results = rig_races(winner)
    args = (*attention_arguments("efficient"), 0.25)
    with attention_double.chosen("efficient"):
        compiled, calls = recording(attention_layer, autotune=True)
        raced = attention_step(compiled, *args)
        assert calls == (names_of("efficient") if winner == "library" else [[], []])
        theirs, ours = results
        assert [x.shape for x in ours] == [x.shape for x in theirs] == [(2, 2, 12, 8)] * 3
        # The race has used up no random number, and dropout without gradients follows it.
        with torch.no_grad():
            torch.manual_seed(1)
            torch.testing.assert_close(recording(attention_layer)[0](*args), raced[0])


@pytest.mark.parametrize("family", ["flash", "efficient"])
@pytest.mark.parametrize("winner", [None, "braze", "library"])
def test_attention_for_inference_follows_the_same_rule(rig_races, family, winner):
    results = rig_races(winner)
    args = (*attention_arguments(family), 0.0)
    with attention_double.chosen(family), torch.no_grad():
        compiled, calls = recording(attention_layer, autotune=winner is not None)
        torch.testing.assert_close(compiled(*args), attention_layer(*args))
    assert calls == ([[]] if winner == "braze" else names_of(family)[:1])
    if winner:
        torch.testing.assert_close(results[1][0], results[0])


@pytest.fixture
def card(place):
    if place.device == "cpu":
        pytest.skip("it needs a GPU")
    return place


@pytest.mark.parametrize("autotune", [False, True])
@pytest.mark.parametrize("make", [masked_bert, causal_llama])
def test_on_a_card_a_model_trains_through_the_libraries(card, make, autotune):
    model, ids = card.move((make(), batch()))
    compiled, calls = recording(loss_of, autotune=autotune)
    expected = loss_and_gradients(model, loss_of(model, ids))
    torch.testing.assert_close(
        loss_and_gradients(model, compiled(model, ids)), expected, rtol=1e-4, atol=1e-5
    )
    assert autotune or all(any("attention" in op for op in graph) for graph in calls)


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("chance", [0.0, 0.25])
def test_on_a_card_each_family_of_attention_matches_eager(card, backend, chance):
    def layer(x):
        query, key, value = (x * 2).unflatten(2, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value, None, chance, True) * 2

    x = card.move(randn(2, 128, 384, dtype=torch.float16)).requires_grad_()
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
        expected = None
        with contextlib.suppress(RuntimeError):
            expected = attention_step(layer, x)
        if expected is None:
            pytest.skip("this card or build lacks that family")
        compiled, calls = recording(layer)
        assert_close_at_scale(attention_step(compiled, x), expected, 2e-3)
    assert calls == names_of(backend.removesuffix("_ATTENTION").lower())
