"""Times ONNX files through braze.load and through the execution provider, beside ONNX Runtime.

The files are the inference workloads, and MiniLM's published ones, which it downloads.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime

import braze
from measure import WrongResult, in_turns
from run import describe_machine, in_fresh_process, print_row
from runtimes import as_onnx, onnx_options
from workloads import SUITES, build_workload

PUBLISHED = {"MiniLM": "onnx/model.onnx", "MiniLM, quantized": "onnx/model_quantized.onnx"}
# A last bit can move an activation to the next of its 256 levels.
QUANTIZED_TOLERANCE = 0.1


def published(name: str) -> tuple[Path, list[Any], float]:
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", PUBLISHED[name])
    ids = np.random.default_rng(0).integers(1000, 20000, (4, 64))
    mask = np.ones_like(ids)
    mask[-1, 48:] = 0
    tolerance = QUANTIZED_TOLERANCE if "quantized" in name else 2e-5
    return Path(path), [ids, mask, np.zeros_like(ids)], tolerance


def exported(name: str, folder: Path) -> tuple[Path, list[Any], float]:
    work, path = build_workload(name), folder / "model.onnx"
    path.write_bytes(as_onnx(work.module.eval(), work.args))
    return path, [argument.numpy() for argument in work.args], work.tolerance


def in_session(path: Path, args: list[Any], provider: str) -> Callable[[], Any]:
    session = onnxruntime.InferenceSession(path, onnx_options(), [provider])
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"ONNX Runtime has fallen back from {provider}")
    feed = dict(zip((each.name for each in session.get_inputs()), args, strict=True))
    return lambda: session.run(None, feed)[0]


def measure(name: str, seconds: float) -> dict[str, float]:
    onnxruntime.register_execution_provider_library("braze", braze.onnxruntime_library())
    with tempfile.TemporaryDirectory() as folder:
        path, args, tolerance = (
            published(name) if name in PUBLISHED else exported(name, Path(folder))
        )
        model = braze.load(path)
        steps = {
            "load": lambda: model(*args),
            "plugin": in_session(path, args, "braze"),
            "onnxruntime": in_session(path, args, "CPUExecutionProvider"),
        }
        want = steps["onnxruntime"]()
        error = max(float(abs(step() - want).max() / abs(want).max()) for step in steps.values())
        if not error <= tolerance:
            raise WrongResult(f"it differs from ONNX Runtime by {error:.2g}")
        return in_turns(steps, seconds) | {"error": error}


def main() -> int:
    names = [*SUITES["inference"], *PUBLISHED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=names)
    parser.add_argument("--seconds", type=float, default=8, help="time spent on each model")
    arguments = parser.parse_args()
    print(f"{describe_machine()}, ONNX Runtime {onnxruntime.__version__}\n")
    print_row("model", "error", "ONNX Runtime (ms)", "braze.load", "as its provider")
    print_row("---", *["---:"] * 4)
    rows = []
    for name in arguments.models or names:
        times = in_fresh_process(measure, name, arguments.seconds)
        rows.append([times["onnxruntime"] / times[way] for way in ("load", "plugin")])
        cells = f"{times['error']:.0e}", f"{times['onnxruntime'] * 1e3:.3g}"
        print_row(name, *cells, *(f"{ratio:.2f}x" for ratio in rows[-1]))
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print_row("**geometric mean**", "", "", *(f"**{mean:.2f}x**" for mean in means))
    return 0


if __name__ == "__main__":
    sys.exit(main())
