"""The package's interface: options, modes, explain, profile and stats."""

import pytest
import torch

import braze
from braze.options import MODES
from eager import assert_same, check


def normalise(x):
    return (x - x.mean(-1, keepdim=True)).tanh() * 2


def counts_during(action):
    before = braze.stats()
    action()
    return {name: count - before[name] for name, count in braze.stats().items()}


@pytest.mark.parametrize("mode", MODES)
def test_the_entry_point_takes_every_mode(mode):
    compiled = torch.compile(normalise, backend="braze", mode=mode)
    counts = counts_during(lambda: assert_same(compiled, normalise, torch.randn(3, 20)))
    assert (counts["graphs_compiled"], counts["fallbacks"]) == (1, 0)


def test_the_modes_are_those_of_pytorch():
    assert set(MODES) == set(torch._inductor.list_mode_options())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fues": False}, "fallback"), ({"fuse": "maybe"}, "true or false"), ({"isa": "z80"}, "avx2")],
)
def test_a_bad_option_says_what_is_valid(options, message):
    with pytest.raises(ValueError, match=message):
        braze.compile(normalise, **options)
    with pytest.raises(Exception, match=message):
        torch.compile(normalise, backend="braze", options=options)(torch.ones(2, 2))


def test_an_argument_beats_the_environment(monkeypatch):
    monkeypatch.setenv("BRAZE_DISABLE", "1")
    x = torch.randn(3, 20)
    disabled = counts_during(lambda: assert_same(braze.compile(normalise), normalise, x))
    assert not any(disabled.values())
    check(normalise, x, options={"disable": False})


def test_without_fusion_there_are_more_kernels():
    x = torch.randn(3, 20)
    fused, unfused = (braze.explain(normalise, x, fuse=fuse) for fuse in (True, False))
    assert len(fused.kernels) == 1 < len(unfused.kernels)
    check(normalise, x, options={"fuse": False})


def test_a_path_is_an_option_value(tmp_path):
    folder = tmp_path / "a 'quoted' földer"
    check(normalise, torch.randn(3, 20), options={"dump_dir": folder})
    assert any(path.is_file() for path in folder.rglob("*"))


def test_explain_names_ops_and_source_lines():
    report = braze.explain(normalise, torch.randn(3, 20))
    line = f"test_options.py:{normalise.__code__.co_firstlineno + 1}"
    (kernel,) = report.kernels
    assert "aten.tanh.default" in kernel.ops
    assert kernel.locations == [line]
    assert kernel.seconds is None
    assert (report.graphs, report.fallbacks) == (1, [])
    assert line in str(report)


def test_a_module_takes_keyword_arguments():
    model, x = torch.nn.MultiheadAttention(8, 2).eval(), torch.randn(5, 8)
    kwargs = {"key": x, "value": x * 2, "need_weights": False}
    report = braze.explain(model, x, kwargs=kwargs, fullgraph=True, fallback=False)
    assert report.kernels
    assert not any("mean" in op for kernel in report.kernels for op in kernel.ops)
    compiled = braze.compile(model, fallback=False)
    torch.testing.assert_close(compiled(x, **kwargs)[0], model(x, **kwargs)[0])
    assert list(compiled.parameters()) == list(model.parameters())


def test_explain_sees_every_graph_each_time():
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    for _ in range(torch._dynamo.config.recompile_limit + 1):
        assert braze.explain(broken, torch.randn(5)).graphs == 2


def test_explain_times_each_kernel():
    a, b = torch.randn(2, 32, 32)
    report = braze.explain(lambda a, b: (a @ b).softmax(-1), a, b, profile=True)
    assert report.kernels
    assert all(kernel.seconds > 0 and kernel.bytes > 0 for kernel in report.kernels)
    assert sum(kernel.flops for kernel in report.kernels) >= 2 * 32**3
    assert "GFLOP/s" in str(report)


def test_profile_reports_the_graphs_that_asked_for_it():
    timed = check(lambda x: x.erf(), torch.randn(9), options={"profile": True})
    check(lambda x: x.cosh(), torch.randn(9))
    timed(torch.randn(9))
    seconds = {op: kernel.seconds for kernel in braze.profile().kernels for op in kernel.ops}
    assert seconds["aten.erf.default"] > 0
    assert "aten.cosh.default" not in seconds


def test_forward_and_backward_both_compile():
    model = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.LayerNorm(9), torch.nn.GELU())
    x = torch.randn(2, 5, 6, requires_grad=True)

    def gradients(run):
        return torch.autograd.grad(run(x).square().sum(), [x, *model.parameters()])

    compiled = braze.compile(model, fallback=False)
    counts = counts_during(
        lambda: torch.testing.assert_close(
            gradients(compiled), gradients(model), rtol=1e-4, atol=1e-4
        )
    )
    assert counts["graphs_compiled"] == 2


def test_an_optimizer_step_compiles():
    ours, theirs = (torch.nn.Parameter(torch.ones(5)) for _ in range(2))
    step = braze.compile(torch.optim.Adam([ours]).step, fallback=False)
    eager_step = torch.optim.Adam([theirs]).step
    graphs = braze.stats()["graphs_compiled"]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(5)
        step()
        eager_step()
    assert braze.stats()["graphs_compiled"] > graphs
    torch.testing.assert_close(ours, theirs)


def test_random_ops_follow_the_seed():
    noisy = braze.compile(lambda x: x + torch.rand_like(x), fallback=False)
    x = torch.zeros(50)
    noisy(x)
    torch.manual_seed(3)
    first, second = noisy(x), noisy(x)
    torch.manual_seed(3)
    assert torch.equal(noisy(x), first)
    assert not torch.equal(first, second)
