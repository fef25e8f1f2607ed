"""verify=True, with faults planted by lowering one op as another."""

import runpy

import pytest
import torch

import braze
from braze._translate import translator
from eager import check

aten = torch.ops.aten


def model(x, w):
    hidden = (x @ w).relu()
    hidden = hidden.sin() * 2
    return (hidden @ w).softmax(-1)


def noisy(x):
    return torch.nn.functional.dropout(x.sin(), 0.5) + torch.randn_like(x)


@pytest.fixture
def fault(monkeypatch):
    monkeypatch.setitem(translator.SYNONYMS, aten.sin.default, aten.cos.default)
    monkeypatch.setenv("BRAZE_CACHE", "0")  # No key would tell of the fault.
    return monkeypatch


def test_a_right_graph_passes_and_changes_its_input_once():
    def fn(x, w):
        return model(x.add_(1), w)

    check(fn, torch.randn(5, 8), torch.randn(8, 8), options={"verify": True})


def test_a_result_that_is_all_rounding_error_passes():
    def fn(x):
        return (x - x.mean(-1, keepdim=True)).sum(-1)

    x = torch.randn(40, 300) * 1e4
    unverified = braze.compile(fn)(x)
    assert not torch.allclose(unverified, fn(x), rtol=1e-2, atol=1e-3)
    assert torch.equal(braze.compile(fn, verify=True)(x), unverified)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_first_wrong_kernel_is_named_and_reproduced(fault, dynamic, tmp_path):
    args = torch.randn(5, 8), torch.randn(8, 8)
    kernels = braze.explain(model, *args, dynamic=dynamic).kernels
    (wrong,) = (kernel.name for kernel in kernels if "aten.sin.default" in kernel.ops)
    with pytest.raises(braze.VerificationError) as raised:
        braze.compile(model, verify=True, dynamic=dynamic, dump_dir=tmp_path)(*args)
    line = f"test_verify.py:{model.__code__.co_firstlineno + 2}"
    assert f"kernel {wrong} " in str(raised.value)
    assert f"aten.sin.default at {line}" in str(raised.value)

    script = raised.value.reproducer
    assert script.is_relative_to(tmp_path)
    assert "softmax" not in script.read_text()
    with pytest.raises(AssertionError, match="not close"):
        runpy.run_path(str(script))
    fault.undo()
    torch.compiler.reset()
    runpy.run_path(str(script))


def test_a_wrong_mutation_is_found(fault, tmp_path):
    def fn(x):
        x.copy_(x.sin())

    with pytest.raises(braze.VerificationError, match=r"aten\.sin"):
        braze.compile(fn, verify=True, dump_dir=tmp_path)(torch.randn(9))


def test_a_wrong_gradient_is_found(fault, tmp_path):
    x = torch.randn(9, requires_grad=True)
    result = braze.compile(lambda x: x.cos().sum(), verify=True, dump_dir=tmp_path)(x)
    with pytest.raises(braze.VerificationError, match=r"aten\.sin"):
        result.backward()


def test_random_ops_pass_and_keep_their_stream():
    x = torch.randn(100)
    results = []
    for verify in (False, True):
        compiled = braze.compile(noisy, verify=verify)
        torch.manual_seed(1)
        results.append([compiled(x), compiled(x)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_fault_before_a_random_op_is_found(fault, tmp_path):
    with pytest.raises(braze.VerificationError, match=r"aten\.sin"):
        braze.compile(noisy, verify=True, dump_dir=tmp_path)(torch.randn(100))
