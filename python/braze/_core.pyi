import enum
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

__version__: str

class OutOfMemoryError(RuntimeError, MemoryError): ...

class MatmulPrecision(enum.Enum):
    IEEE = 0
    HIGHEST = 1
    HIGH = 2
    MEDIUM = 3

class Options:
    freeze: bool
    quantizes: bool
    quantize_skip: str
    autotune: bool
    vendor_libraries: bool
    replay: bool
    deterministic: bool
    tf32: bool
    matmul_precision: MatmulPrecision
    targets_gpu: bool
    has_avx512: bool
    fallback: bool
    disable: bool
    verify: bool
    profile: bool
    cache: bool
    cache_dir: Path
    dump_dir: Path | None
    def copy(self) -> Options: ...

class Expr:
    def __init__(self, constant: int, /) -> None: ...
    def __add__(self, other: Expr | int, /) -> Expr: ...
    def __sub__(self, other: Expr | int, /) -> Expr: ...
    def __mul__(self, other: Expr | int, /) -> Expr: ...
    def __floordiv__(self, other: Expr | int, /) -> Expr: ...
    def __mod__(self, other: Expr | int, /) -> Expr: ...
    def min(self, other: Expr | int, /) -> Expr: ...
    def max(self, other: Expr | int, /) -> Expr: ...
    def is_positive(self) -> bool: ...

class Tensor: ...
class Graph: ...
class FrozenValues: ...

class Layout:
    def __init__(
        self,
        dtype: str,
        shape: Sequence[Expr | int],
        strides: Sequence[Expr | int],
        offset: Expr | int,
        is_complex: bool = False,
        /,
    ) -> None: ...

class Argument:
    @staticmethod
    def ignored() -> Argument: ...
    @staticmethod
    def dtype(name: str, /) -> Argument: ...
    @staticmethod
    def runtime_float(scalar: Tensor, /) -> Argument: ...

class Framework:
    def __init__(self, functions: object, /) -> None: ...

class Watched:
    def __init__(self, position: int, group: int, changed: bool, /) -> None: ...

class OverlapCheck:
    def __init__(self, framework: Framework, watched: Sequence[Watched], /) -> None: ...
    def finds_overlap(self, arguments: tuple[Any, ...], /) -> bool: ...

class DirectCall:
    def __init__(self, plan: object, /) -> None: ...
    def call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], own: dict[str, Any], /
    ) -> Any: ...

class MemberKind(enum.Enum):
    OBJECT = 0
    DICT = 1
    TENSOR = 2

class Member:
    def __init__(self, holder: int, key: str, kind: MemberKind, /) -> None: ...

class WatchedObjects:
    has_seen_change: bool
    hits: int
    def __init__(
        self, root: object, members: Sequence[Member], make_check: Callable[..., Any], /
    ) -> None: ...
    @staticmethod
    def are_supported() -> bool: ...
    def are_unchanged(self, root: object, /) -> bool: ...

class Origin:
    op: str
    name: str
    location: str

class KernelReport:
    name: str
    kind: str
    schedule: str
    loops: str
    source: str
    origins: list[Origin]
    step: int
    flops: int
    bytes: int

class CompiledGraph:
    kernels: list[KernelReport]
    fusion_refusals: list[str]
    seconds: float
    step_seconds: list[float]
    profiled_calls: int
    loops: str
    signature: object
    script: object
    def __call__(self, arguments: list[Any], /) -> list[Any]: ...
    @staticmethod
    def restore(
        loops: str, signature: object, script: object, framework: Framework, options: Options, /
    ) -> CompiledGraph: ...

class GraphEntry:
    def __init__(self, name: str, parts: dict[str, str], options: Options, /) -> None: ...
    @staticmethod
    def count(is_hit: bool, /) -> None: ...
    def load(self) -> bytes | None: ...
    def save(self, payload: bytes, seconds: float, details: dict[str, str], /) -> None: ...

class GraphBuilder:
    def set_origin(self, op: str, name: str, location: str, keeps_precision: bool, /) -> None: ...
    def read_symbol(self, slot: int, late: bool, hint: int, least: int | None) -> Expr: ...
    def read_tensor(self, slot: int, late: bool, layout: Layout, frozen: bool, /) -> Tensor: ...
    def read_result(self, slot: int, layout: Layout, /) -> Tensor: ...
    def call_python(
        self, name: str, tensors: Sequence[tuple[int, Tensor, Layout]], borrows: bool, /
    ) -> None: ...
    def lower(
        self,
        op: str,
        arguments: list[Any],
        results: Sequence[Layout | None],
        default_float: str,
        on_gpu: bool,
        release: tuple[bool, bool, int],
        make_seed: Callable[[], Tensor],
        /,
    ) -> list[Tensor | None] | str: ...
    def begin_subgraph(self) -> None: ...
    def subgraph_input(self, layout: Layout, /) -> Tensor: ...
    def end_subgraph(self, outputs: Sequence[Tensor | Expr], is_predicate: bool, /) -> Graph: ...
    def control_flow(
        self,
        predicate: Tensor | Expr | None,
        first: Graph,
        second: Graph,
        operands: Sequence[Tensor],
        results: Sequence[Layout],
    ) -> list[Tensor]: ...
    def output(self, slot: int, tensor: Tensor, layout: Layout, /) -> None: ...
    def update(self, input: Tensor, value: Tensor, /) -> None: ...
    def finish(self) -> Graph: ...
    def compile(
        self, script: object, framework: Framework, options: Options, /
    ) -> CompiledGraph: ...

class LoadedModel:
    calling: str
    input_count: int
    gpu: int | None
    @staticmethod
    def load(path: Path, options: dict[str, bytes], threads: int, /) -> LoadedModel: ...
    def changes(self, input: int, /) -> bool: ...
    def run(
        self, arguments: tuple[Any, ...], framework: Framework, draw_seed: Callable[[], int], /
    ) -> list[Any]: ...

def count_fallbacks(count: int, /) -> None: ...
def describe_call(
    graph: CompiledGraph, arguments: list[Any], /
) -> tuple[bytes, list[int], FrozenValues | None] | None: ...
def export_graphs(
    graphs: list[tuple[Graph, list[Any], list[tuple[Expr, str]]]],
    arguments: list[str],
    results: list[str],
    calling: str,
    variants: list[Options],
    path: Path,
    framework: Framework,
    /,
) -> None: ...
def release_memory() -> None: ...
def log_info(component: str, message: str, /) -> None: ...
def lowered_ops() -> list[str]: ...
def parse_export_options(arguments: dict[str, bytes], /) -> list[Options]: ...
def parse_options(arguments: dict[str, bytes], /) -> Options: ...
def recall_winner(options: Options, key: str, /) -> str | None: ...
def remember_winner(options: Options, key: str, problem: str, winner: str, /) -> None: ...
def run_cli(arguments: list[bytes], host_facts: Callable[[], dict[str, str]], /) -> int: ...
def stats() -> dict[str, int]: ...
