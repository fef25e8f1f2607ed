"""Runtimes outside PyTorch, which get the model as ONNX. It may not change its inputs."""

import io
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[], Any]


def as_onnx(module: torch.nn.Module, args: tuple[Any, ...]) -> bytes:
    file: Any = io.BytesIO()
    # The older exporter prints its graph when it fails, which would land in the table.
    torch._C._jit_set_onnx_log_output_stream("stderr")
    with torch.no_grad():
        try:
            torch.onnx.export(module, args, file, dynamo=False, opset_version=20, verbose=False)
        except torch.onnx.errors.UnsupportedOperatorError:  # The newer exporter has more ops.
            program: Any = torch.onnx.export(module, args, opset_version=20, verbose=False)
            return bytes(program.model_proto.SerializeToString())
    return bytes(file.getvalue())


def onnx_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def onnx_runtime(module: torch.nn.Module, args: tuple[Any, ...]) -> Step:
    return onnx_session(as_onnx(module, args), args)


def onnx_session(model: bytes, args: tuple[Any, ...]) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, onnx_options())
    names = [each.name for each in session.get_inputs()]
    feed = {name: arg.numpy() for name, arg in zip(names, args, strict=True)}
    return lambda: [torch.from_numpy(result) for result in session.run(None, feed)]


def open_vino(module: torch.nn.Module, args: tuple[Any, ...]) -> Step:
    """It gets the model and its inputs in float32, and computes in the model's dtype."""
    import openvino

    def as_float32(args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(arg.float() if arg.is_floating_point() else arg for arg in args)

    dtypes = {weight.dtype for weight in module.parameters()}
    precision = "bf16" if torch.bfloat16 in dtypes else "f16" if torch.float16 in dtypes else "f32"
    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    model = core.compile_model(
        core.read_model(as_onnx(module.float(), as_float32(args))), "CPU", settings
    )

    def step() -> Any:
        results = model([arg.numpy() for arg in as_float32(args)])
        return [torch.from_numpy(result) for result in results.to_tuple()]

    return step


RUNTIMES = {"onnxruntime": onnx_runtime, "openvino": open_vino}
