"""Times int8 and 16-bit models beside float32 and beside other quantizers, as Markdown tables."""

import argparse
import copy
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch.utils._pytree import tree_leaves

import braze
from measure import Step, WrongResult, in_turns
from run import describe_machine, print_row
from runtimes import as_onnx, onnx_session
from workloads import Workload, build_workload

LEAST_COSINE = 0.98


def step_of(fn: Callable[..., Any], args: tuple[Any, ...]) -> Step:
    return torch.no_grad()(lambda: fn(*args))


def compiled(module: torch.nn.Module, args: tuple[Any, ...], **options: Any) -> Step:
    own = copy.deepcopy(module)
    return step_of(braze.compile(own, fullgraph=True, fallback=False, **options), args)


def converted(work: Workload, dtype: torch.dtype, **options: Any) -> Step:
    args = tuple(x.to(dtype) if x.is_floating_point() else x for x in work.args)
    return compiled(copy.deepcopy(work.module).to(dtype), args, **options)


def onnx_runtime_int8(work: Workload) -> Step:
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        wide, narrow = Path(folder, "wide.onnx"), Path(folder, "narrow.onnx")
        wide.write_bytes(as_onnx(work.module, work.args))
        # Without VNNI, its sums saturate unless the weights have 7 bits.
        quantize_dynamic(wide, narrow, ["MatMul", "Gemm"], per_channel=True, reduce_range=True)
        return onnx_session(narrow.read_bytes(), work.args)


def dynamic(work: Workload) -> dict[str, Step]:
    torch.backends.quantized.engine = "x86"
    theirs = torch.ao.quantization.quantize_dynamic(work.module, {torch.nn.Linear}, torch.qint8)
    return {
        "int8": compiled(work.module, work.args, quantize="int8"),
        "frozen float32": compiled(work.module, work.args, freeze=True),
        "quantize_dynamic": step_of(theirs, work.args),
        "onnxruntime int8": onnx_runtime_int8(work),
    }


def static(work: Workload) -> dict[str, Step]:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    with torch.no_grad():
        exported = torch.export.export(copy.deepcopy(work.module), work.args).module()
        observed = prepare_pt2e(exported, quantizer)
        observed(*work.args)
        graph = convert_pt2e(observed)
    inductor = step_of(torch.compile(copy.deepcopy(graph), options={"freezing": True}), work.args)
    with torch._inductor.config.patch(freezing=True):
        inductor()
    return {
        "int8": compiled(graph, work.args, freeze=True),
        "frozen float32": compiled(work.module, work.args, freeze=True),
        "inductor int8": inductor,
    }


def decoding(work: Workload) -> dict[str, Step]:
    return {
        "frozen float32": compiled(work.module, work.args, freeze=True),
        "int8-weights": compiled(work.module, work.args, quantize="int8-weights"),
        "bfloat16": converted(work, torch.bfloat16, freeze=True),
    }


def halves(work: Workload, freeze: bool = False) -> dict[str, Step]:
    return {
        "float32": compiled(work.module, work.args, freeze=freeze),
        "bfloat16": converted(work, torch.bfloat16, freeze=freeze),
        "float16": converted(work, torch.float16, freeze=freeze),
        "autocast": torch.autocast("cpu")(compiled(work.module, work.args, freeze=freeze)),
    }


def frozen_halves(work: Workload) -> dict[str, Step]:
    return halves(work, freeze=True)


ENCODERS = ["bert_base", "minilm", "vit_small"]
TABLES: dict[str, tuple[Callable[[Workload], dict[str, Step]], list[str]]] = {
    "dynamic": (dynamic, ENCODERS),
    "static": (static, ["resnet50"]),
    "decoding": (decoding, ["llama_decode"]),
    "halves": (halves, [*ENCODERS, "resnet50"]),
    "frozen_halves": (frozen_halves, [*ENCODERS, "resnet50"]),
}


def measure(table: str, name: str, seconds: float) -> dict[str, tuple[float, float]]:
    """Each contender's time, and the cosine of its first result to eager's in float32."""
    work = build_workload(name)
    work.module.eval()
    steps = TABLES[table][0](work)
    results = {name: tree_leaves(step())[0].double().flatten() for name, step in steps.items()}
    wanted = tree_leaves(step_of(work.module, work.args)())[0].double().flatten()
    cosines = {name: float(torch.cosine_similarity(x, wanted, 0)) for name, x in results.items()}
    for contender, cosine in cosines.items():
        if table != "static" and not cosine >= LEAST_COSINE:
            raise WrongResult(f"{contender} has a cosine of {cosine:.3f} to float32")
    return {name: (time, cosines[name]) for name, time in in_turns(steps, seconds).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--seconds", type=float, default=5, help="time spent on each workload")
    arguments = parser.parse_args()
    print(describe_machine())
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for table in arguments.tables or TABLES:
            for row, name in enumerate(TABLES[table][1]):
                found = pool.submit(measure, table, name, arguments.seconds).result()
                if row == 0:
                    print()
                    print_row(table, *(f"{contender}: ms (cosine)" for contender in found))
                    print_row("---", *["---:"] * len(found))
                print_row(name, *(f"{t * 1e3:.4g} ({cosine:.4f})" for t, cosine in found.values()))


if __name__ == "__main__":
    main()
