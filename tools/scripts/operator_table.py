"""Prints docs/operators.md. Run it as: ./dev run python tools/scripts/operator_table.py"""

import textwrap
from collections import defaultdict
from collections.abc import Iterable

from braze import _core

INTRODUCTION = """\
# Operators

`tools/scripts/operator_table.py` generates this page.

braze lowers the ops below in C++. Any other op is compiled too if PyTorch can decompose it into
these, and otherwise [runs in PyTorch](usage.md#what-runs-in-pytorch). Of the core ATen set, that
leaves only `nonzero`.

A lowering covers bool, the integers of every width, float16, bfloat16, float32 and float64 wherever
eager does. It declines sparse tensors, and results whose size depends on data, such as those of a
boolean index. `braze.explain` gives the reason.

Of complex64 and complex128 tensors, braze compiles views, copies, indexing, sums, `+`, `-`, `*`,
`/`, `abs`, `angle`, `conj`, `polar` and `where`, and on the CPU matmuls and FFTs. An FFT runs in
PyTorch if its length is symbolic, has a prime factor above 128 or is over 65,536, or with fewer
than 8 signals, over 4,096.

| op | overloads |
| --- | --- |
"""
ONNX = """
## ONNX

braze [imports](importing.md) the ops below. Up to the newest opset of the `onnx` library that it is
built with, it also takes those that the standard defines as functions of these.

{standard}

Of ONNX Runtime's domain `com.microsoft`:

{runtime}
"""
RUNTIME_DOMAIN = "com.microsoft."


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 100)


def page() -> str:
    overloads = defaultdict(list)
    for name in _core.lowered_ops():
        op, _, overload = name.rpartition(".")
        if not op.startswith("braze."):  # No program calls these.
            overloads[op].append(overload)
    rows = (f"| `{op}` | {', '.join(names)} |\n" for op, names in sorted(overloads.items()))
    names = _core.lowered_onnx_ops()
    standard = (name for name in names if not name.startswith(RUNTIME_DOMAIN))
    runtime = (
        name.removeprefix(RUNTIME_DOMAIN) for name in names if name.startswith(RUNTIME_DOMAIN)
    )
    lists = ONNX.format(standard=listed(standard), runtime=listed(runtime))
    return INTRODUCTION + "".join(rows) + lists


if __name__ == "__main__":
    print(page(), end="")
