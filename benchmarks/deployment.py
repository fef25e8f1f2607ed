"""Times exported pretrained models from C++, and from a process's start to its first result.

It takes the folder that braze is installed in, and downloads the models.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

import braze
from measure import compare, seconds_per_call
from run import describe_machine, print_row
from runtimes import as_onnx
from workloads import Call, Workload

CALL_ROUNDS = 11
START_ROUNDS = 3
CALLS = 7
# It prints the time from after the imports, as if ONNX Runtime were started from C++.
ONNX_PROGRAM = """
import sys, time, onnxruntime, safetensors.numpy
start = time.perf_counter()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
tensors = [tensor for _, tensor in sorted(safetensors.numpy.load_file(sys.argv[2]).items())]
session.run(None, {each.name: tensor for each, tensor in zip(session.get_inputs(), tensors)})
print(time.perf_counter() - start)
"""


def bert() -> tuple[Workload, Any]:
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    ids = torch.randint(1000, 20000, (1, 128))
    work = Workload(Call(lambda m, i, a: m(i, attention_mask=a)[0], model), (ids, ids.sign()))
    length = {1: torch.export.Dim("length", max=512)}
    return work, ((length, length),)


def classifier(name: str) -> tuple[Workload, Any]:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return Workload(Call(lambda m, x: m(x).logits, model), (torch.randn(1, 3, 224, 224),)), None


def unet() -> tuple[Workload, Any]:
    import diffusers

    model = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32")
    args = torch.randn(1, 3, 32, 32), torch.tensor([500])
    return Workload(Call(lambda m, x, t: m(x, t).sample, model), args, tolerance=1e-4), None


MODELS: dict[str, Callable[[], tuple[Workload, Any]]] = {
    "bert-base-uncased": bert,
    "resnet-50": lambda: classifier("microsoft/resnet-50"),
    "vit-base-patch16-224": lambda: classifier("google/vit-base-patch16-224"),
    "ddpm-cifar10-32": unet,
}


def run(*command: object) -> tuple[float, str]:
    """The seconds that it took, and what it printed."""
    start = time.perf_counter()
    printed = subprocess.check_output([str(part) for part in command], text=True)
    return time.perf_counter() - start, printed


@torch.no_grad()
def measure(work: Workload, dynamic_shapes: Any, command: Path, folder: Path) -> list[float]:
    model, onnx, inputs, outputs = (folder / name for name in ("m", "onnx", "in", "o.safetensors"))
    braze.export(work.module.eval(), work.args, model, dynamic_shapes)
    onnx.write_bytes(as_onnx(work.module, work.args))
    save_file({f"input_{k}": tensor for k, tensor in enumerate(work.args)}, inputs)
    compiled = braze.compile(work.module, freeze=True, fallback=False, dynamic=False)
    calls = []
    for _ in range(CALL_ROUNDS):
        in_python = [seconds_per_call(lambda: compiled(*work.args), 1) for _ in range(CALLS // 2)]
        time.sleep(0.3)  # Until this process's threads have stopped spinning.
        in_cpp = run(folder / "run_model", model, inputs, outputs, CALLS)[1]
        calls.append([float(in_cpp), statistics.median(in_python)])
    starts = []
    for _ in range(START_ROUNDS):
        ours = run(command, "run", model, inputs, "--output", outputs)[0]
        theirs = run(sys.executable, "-c", ONNX_PROGRAM, onnx, inputs, torch.get_num_threads())[1]
        starts.append([ours, float(theirs)])
    compare(work, "braze run", load_file(outputs)["output"], work.module(*work.args))
    return [
        statistics.median(column) for rows in (calls, starts) for column in zip(*rows, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="as given to ./dev install")
    parser.add_argument("models", nargs="*", choices=MODELS)
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()
    print(describe_machine())
    columns = ["call from C++", "torch.compile, frozen", "braze run", "ONNX Runtime's first result"]
    print_row("model", *(f"{column} (ms)" for column in columns))
    print_row("---", *["---:"] * len(columns))
    with tempfile.TemporaryDirectory() as folder:
        examples = Path(__file__).parents[1] / "examples/cpp"
        run("cmake", "-S", examples, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
        run("cmake", "--build", folder, "--target", "run_model")
        for name in arguments.models or MODELS:
            times = measure(*MODELS[name](), prefix / "bin/braze", Path(folder))
            print_row(name, *(f"{seconds * 1e3:.4g}" for seconds in times))


if __name__ == "__main__":
    main()
