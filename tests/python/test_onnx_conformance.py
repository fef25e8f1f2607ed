"""The node tests that come with ONNX, on tensors of the dtypes that braze has."""

import collections
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case.node import collect_testcases

import braze
from onnx_models import as_list, saved

DTYPES = {*range(1, 8), *range(9, 14), onnx.TensorProto.BFLOAT16}
LEAST_SHARE = 0.85


def node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        # Those expect NumPy's random numbers, which the standard does not ask for.
        if "bernoulli" not in case.name
        and all(
            port.type.tensor_type.elem_type in DTYPES
            for port in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def as_array(given):
    is_proto = isinstance(given, onnx.TensorProto)
    return onnx.numpy_helper.to_array(given) if is_proto else np.asarray(given)


def as_tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def outcome(case, folder):
    """It is "passed", "refused", or else what is wrong."""
    try:
        model = braze.load(saved(case.model, folder))
        for inputs, outputs in case.data_sets:
            results = as_list(model(*(as_tensor(as_array(each)) for each in inputs)))
            for got, want in zip(results, map(as_array, outputs), strict=True):
                compare(got, want, case)
    except braze.UnsupportedError:
        return "refused"
    except Exception as problem:
        return f"{case.name}: {problem!r}"
    return "passed"


def compare(got, want, case):
    assert (got.dtype, got.shape) == (as_tensor(want).dtype, want.shape)
    rtol = case.rtol
    if got.dtype == torch.bfloat16:  # As in ONNX's own runner.
        got, want, rtol = got.float(), want.astype(np.float32), max(rtol, 2**-6)
    if got.is_floating_point():
        np.testing.assert_allclose(got.numpy(), want, rtol=rtol, atol=case.atol)
    else:
        np.testing.assert_array_equal(got.numpy(), want)


@pytest.mark.parametrize("step", [17, pytest.param(1, marks=pytest.mark.slow)])
def test_most_pass_and_none_is_wrong(step, tmp_path):
    cases = node_tests()[::step]
    outcomes = collections.Counter(outcome(case, tmp_path) for case in cases)
    print(f"{outcomes['passed']} of {len(cases)} pass, and {outcomes['refused']} are refused")
    assert not outcomes.keys() - {"passed", "refused"}
    assert outcomes["passed"] >= LEAST_SHARE * len(cases)
