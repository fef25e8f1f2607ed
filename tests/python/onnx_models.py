"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import braze

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=21, **weights):
    """From the graph's text. Each keyword is an initializer."""
    head = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>\n'
    model = onnx.parser.parse_model(head + text)
    model.graph.initializer.extend(
        value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(value, name)
        for name, value in weights.items()
    )
    return model


def one_op(op, inputs, outputs=1, constants=(), opset=21, **attributes):
    """A model of one node, and its arguments. An input is an array, or None if it is absent."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    results = [f"y{k}" for k in range(outputs)] if isinstance(outputs, int) else outputs
    domain = "com.microsoft" if op.startswith(".") else ""
    given = {name: x for k, (name, x) in enumerate(zip(names, inputs, strict=True)) if name}
    fixed = [names[k] for k in constants if k < len(names) and names[k]]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op.lstrip("."), names, results, domain=domain, **attributes)],
        op,
        [_port(name, x) for name, x in given.items() if name not in fixed],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [onnx.numpy_helper.from_array(given[name], name) for name in fixed],
    )
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, [x for name, x in given.items() if name not in fixed]


def _port(name, x):
    """Only the first input has dynamic sizes."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return onnx.helper.make_tensor_value_info(
        name, kind, [None] * x.ndim if name == "x0" else x.shape
    )


def saved(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def floats(*shape, dtype=np.float32):
    seed = np.random.default_rng(sum(shape) + 31 * len(shape))
    return seed.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(high + sum(shape)).integers(low, high, shape).astype(dtype)


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def reference(path):
    """ONNX Runtime's CPU provider, on the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return as_function(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]))


def as_function(session):
    names = [each.name for each in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))


def assert_close(got, want, tolerance=1e-5):
    for a, b in zip(map(np.asarray, as_list(got)), as_list(want), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind == "f":
            largest = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * max(largest, 1e-30))
        else:
            np.testing.assert_array_equal(a, b)


def check(model, folder, *calls, tolerance=1e-5, **options):
    """Each of `calls` is a list of arguments. Returns how many graphs were compiled."""
    path = saved(model, folder)
    before = braze.stats()["graphs_compiled"]
    ours, theirs = braze.load(path, **options), reference(path)
    for args in calls:
        assert_close(ours(*args), theirs(*args), tolerance)
    return braze.stats()["graphs_compiled"] - before
