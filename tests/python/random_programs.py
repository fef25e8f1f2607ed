"""Seeded random programs, as source text, and their comparison with eager.

As a script: random_programs.py FIRST_SEED COUNT, which prints each program that differs.

A value is exact if braze must match eager bit for bit. Only exact values feed ops that could blow
up a rounding error, such as comparisons; the others carry a bound on their error.
"""

import math
import random
import sys
import warnings
from dataclasses import dataclass

import torch

import braze
from eager import copy_arguments, layouts_of

SIZES = [1, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 67, 130]
FLOATS = [torch.float32] * 5 + [torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]
MOST_ELEMENTS = 300_000
ISAS = ["sse4.2", "avx2", "avx512"]
HOST_ISAS = ISAS[: {"AVX512": 3, "AVX2": 2}.get(torch.backends.cpu.get_cpu_capability(), 1)]
NAMESPACE = {"torch": torch, "F": torch.nn.functional}


@dataclass
class Variable:
    name: str
    value: torch.Tensor
    error: float = 0.0

    def __str__(self):
        return self.name

    @property
    def largest(self):
        return float(self.value.double().abs().max()) if self.value.numel() else 0.0


class Program:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.isa = HOST_ISAS[seed % len(HOST_ISAS)]
        self.dynamic = self.random.random() < 0.2
        self.threads = self.random.choice([1, 2, 3])
        self.arguments, self.parameters, self.variables, self.lines = [], [], [], []
        shape = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 4))]
        if self.random.random() < 0.1:
            shape[self.random.randrange(len(shape))] = self.random.choice([0, 1001, 4099, 70_001])
        while math.prod(shape) > MOST_ELEMENTS:
            shape.pop(shape.index(min(shape)))
        self.new_input(shape)
        steps = [self.view] * 3 + [self.pointwise] * 4 + [self.reduce, self.rearrange] * 2
        steps += [self.mutate, self.smooth, self.smooth]
        length = self.random.randint(3, 10)
        for _ in range(10 * length):
            if len(self.lines) < length:
                self.random.choice(steps)()
        self.outputs = [
            self.variables[-1],
            *(self.pick() for _ in range(self.random.randint(0, 2))),
        ]

    @property
    def source(self):
        body = [*self.lines, "return " + ", ".join(map(str, self.outputs)) + ","]
        return f"def program({', '.join(self.parameters)}):\n    " + "\n    ".join(body) + "\n"

    def add_input(self, tensor):
        variable = Variable(f"x{len(self.variables)}", copy_arguments(tensor))
        self.arguments.append(tensor)
        self.parameters.append(variable.name)
        self.variables.append(variable)
        return variable

    def new_input(self, shape, dtype=None):
        dtype = dtype or self.random.choice(DTYPES)
        order = list(range(len(shape)))
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        gap = self.random.choice([0, 0, 0, 1, 3]) if shape else 0
        stored = [shape[axis] + gap for axis in order]
        whole = torch.randint(-12, 13, stored, generator=self.generator)
        whole = (whole / 4 if dtype.is_floating_point else whole).to(dtype)
        if dtype == torch.bool:
            whole = torch.rand(stored, generator=self.generator) < 0.5
        tensor = whole[tuple(slice(gap, None) for _ in shape)]
        return self.add_input(tensor.permute([order.index(axis) for axis in range(len(shape))]))

    def new_indices(self, shape, extent):
        return self.add_input(torch.randint(extent, shape, generator=self.generator))

    def pick(self, exact=False):
        pool = [v for v in self.variables if not (exact and v.error)]
        return pool[-1] if self.random.random() < 0.55 else self.random.choice(pool)

    def axis(self, x):
        return self.random.randrange(x.value.dim()) if x.value.dim() else 0

    def partner(self, x, dtype=None):
        """An exact value that broadcasts to the shape of `x`."""
        shape = x.value.shape
        fitting = [
            v
            for v in self.variables
            if not v.error
            and dtype in (None, v.value.dtype)
            and v.value.dim() <= len(shape)
            and all(a in (1, b) for a, b in zip(v.value.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.random.random() < 0.6:
            return self.random.choice(fitting)
        tail = shape[self.random.choice([0, 0, self.random.randint(0, len(shape))]) :]
        return self.new_input([n if self.random.random() < 0.8 else 1 for n in tail], dtype)

    def scope(self):
        return NAMESPACE | {v.name: v.value for v in self.variables}

    def assign(self, choices, error=0.0):
        """Adds one of the expressions, unless eager refuses it or its value is unruly."""
        text = self.random.choice(choices)
        try:
            value = eval(text, self.scope())
        except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
            return
        variable = Variable(f"x{len(self.variables)}", value, error)
        if value.numel() > MOST_ELEMENTS or not variable.largest < 1e4:
            return
        if error:
            variable.error += 4 * torch.finfo(value.dtype).eps * variable.largest
        self.variables.append(variable)
        self.lines.append(f"{variable} = {text}")

    def view(self):
        x = self.pick()
        d, e, rank = self.axis(x), self.axis(x), x.value.dim()
        n = x.value.shape[d] if rank else 1
        factor = self.random.choice([f for f in range(1, 65) if n % f == 0])
        skip = ":, " * d
        start, step = self.random.randint(0, n // 2), self.random.choice([1, 1, 2, 3])
        self.assign(
            [
                f"{x}.transpose({d}, {e})",
                f"{x}.permute({self.random.sample(range(rank), rank)})",
                f"{x}[{skip}{start}::{step}]",
                f"{x}[{skip}:-1]",
                f"{x}.select({d}, {start})",
                f"{x}.flatten({min(d, e)}, {max(d, e)})",
                f"{x}.unflatten({d}, ({factor}, -1))",
                f"{x}.reshape(-1, {factor})",
                f"{x}.unsqueeze({d})",
                f"{x}.expand(3, *{x}.shape)",
                f"{x}.diagonal({self.random.randint(-1, 1)}, {d}, {e})",
                f"{x}.unfold({d}, {self.random.randint(1, 3)}, {step})",
                f"{x}.chunk(2, {d})[-1]",
                f"{x}.contiguous()",
            ],
            x.error,
        )

    def pointwise(self):
        x = self.pick(exact=True)
        if self.random.random() < 0.35:
            target = self.random.choice(DTYPES)
            # A float outside an integer type's range has no defined conversion.
            bounded = x.value.is_floating_point() and target in INTEGERS
            cast = f"{x}{'.clamp(0, 100)' if bounded else ''}.to({target})"
            unary = ["-{}", "{}.abs()", "{}.relu()", "{}.floor()", "{}.round()", "{}.sign()", "~{}"]
            unary += ["{} * 0.5", "{} + 3", "{} > 0", "{} // 3", "{} % 5", "{}.clamp(-1, 2)"]
            self.assign([cast] * 4 + [form.format(x) for form in unary])
            return
        y = self.partner(x)
        binary = [f"{x} {op} {y}" for op in ("+", "+", "-", "*", "*", "<", "==", "&", "^")]
        binary += [f"torch.maximum({x}, {y})", f"torch.where({x} > {y}, {x}, {y})"]
        self.assign([*binary, f"{x}.masked_fill({y} > 0, 1)", f"{y} - {x}"])

    def reduce(self):
        x = self.pick(exact=True)
        d, keep = self.axis(x), self.random.random() < 0.6
        axes = sorted({d, self.axis(x)})
        whole = f"{x}.long()" if x.value.is_floating_point() else x
        self.assign(
            [
                f"{x}.amax({axes}, {keep})",
                f"{x}.amin({d}, {keep})",
                f"{x}.max()",
                f"{x}.argmax({d}, {keep})",
                f"{x}.min({d}, {keep}).indices",
                f"{x}.any({d}, {keep})",
                f"{whole}.sum({axes}, {keep})",
                f"{whole}.sum()",
                f"{whole}.cumsum({d})",
                f"{x}.cummax({d}).indices",
                f"{x}.sort(dim={d}, stable=True).indices",
            ]
        )

    def rearrange(self):
        x = self.pick()
        if not x.value.dim() or not x.value.numel():
            return
        d = self.axis(x)
        shape, n = x.value.shape, x.value.shape[d]
        kind = self.random.randrange(5)
        if kind == 0:
            choices = [f"{x}.index_select({d}, {self.new_indices([self.random.choice(SIZES)], n)})"]
        elif kind == 1:
            choices = [f"{x}.gather({d}, {self.new_indices(shape, n)})"]
        elif kind == 2:
            y = f"{self.partner(x, x.value.dtype)}.expand_as({x})"
            choices = [f"torch.cat([{x}, {y}], {d})", f"torch.stack([{y}, {x}, {y}], {d})"]
        else:
            choices = [
                f"{x}.flip({d})",
                f"{x}.roll({self.random.randint(-3, 3)}, {d})",
                f"F.pad({x}, {[self.random.randint(0, 3) for _ in range(4)][: 2 * len(shape)]})",
                f"{x}.repeat_interleave(2, {d})",
                f"{x}.tril({self.random.randint(-1, 1)})",
                f"torch.cat({x}.chunk(2, {d})[::-1], {d})",
            ]
        self.assign(choices, x.error)

    def smooth(self):
        """Ops that round differently from eager, each with a bound on what it does to errors."""
        x = self.pick()
        if not x.value.numel():
            return
        wide = x if x.value.dtype in (torch.float32, torch.float64) else f"{x}.float()"
        d = self.axis(x)
        n = x.value.shape[d] if x.value.dim() else 1
        error = x.error + 1e-6 * (1 + x.largest)
        kind = self.random.randrange(5)
        if kind == 0:
            self.assign([f"{wide}.{op}()" for op in ("tanh", "sigmoid", "sin", "erf")], 2 * error)
        elif kind == 1:
            forms = ["softmax({})", "log_softmax({})", "logsumexp({}, True)", "mean({}, True)"]
            self.assign([f"{wide}.{form.format(d)}" for form in forms], 4 * error + 1e-8 * n)
        elif kind == 2:
            self.assign(
                [f"{wide}.sum({d})", f"{wide}.cumsum({d})"], error * (n if x.error else n**0.5)
            )
        elif kind == 3:
            self.assign(
                [f"{wide}.var({d}, correction=0, keepdim=True)"], 4 * error * (1 + x.largest)
            )
        else:
            y = self.partner(x)
            self.assign([f"{wide} {op} {y}" for op in "+-*"], error * (1 + y.largest))

    def mutate(self):
        x = self.pick(exact=True)
        shared = [v for v in self.variables if same_storage(v, x)]
        # Writing to a tensor whose elements overlap has no defined result.
        if not x.value.numel() or any(v.error or overlaps_itself(v.value) for v in shared):
            return
        # braze leaves a write through unfold to PyTorch.
        if any(
            line.startswith(f"{v} =") and ".unfold" in line for v in shared for line in self.lines
        ):
            return
        y = self.partner(x, x.value.dtype)
        source = f"{y}.clone()" if same_storage(x, y) else y
        choices = [f"{x}.copy_({source})", f"{x}.add_({source})", f"{x}.neg_()", f"{x}.fill_(1)"]
        if x.value.dim():
            d = self.axis(x)
            skip = ":, " * d
            choices += [f"{x}[{skip}1:] = {x}[{skip}:-1].clone()", f"{x}[{skip}::2] *= 2"]
            if self.random.random() < 0.4:
                where = self.new_indices(x.value.shape, x.value.shape[d])
                values = f"{y}.expand_as({x}).clone()"
                choices = [f"{x}.scatter_reduce_({d}, {where}, {values}, 'amax')"]
                if not x.value.is_floating_point():
                    choices.append(f"{x}.scatter_add_({d}, {where}, {values})")
        line = self.random.choice(choices)
        try:
            exec(line, self.scope())
        except RuntimeError:
            return
        self.lines.append(line)


def same_storage(a, b):
    return a.value.untyped_storage().data_ptr() == b.value.untyped_storage().data_ptr()


def overlaps_itself(tensor):
    offsets = torch.arange(tensor.untyped_storage().nbytes() // tensor.itemsize)
    return offsets.as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


def compare(program, device, options):
    """Raises if the compiled program differs from eager in values, layouts or changed inputs."""
    scope = dict(NAMESPACE)
    exec(program.source, scope)
    ours, theirs = copy_arguments(program.arguments, device), copy_arguments(program.arguments)
    expected = scope["program"](*theirs)
    options = {"fallback": False, "isa": program.isa} | options
    torch.compiler.reset()
    threads = torch.get_num_threads()
    torch.set_num_threads(program.threads)
    try:
        settings = {"backend": "braze", "dynamic": program.dynamic, "options": options}
        actual = torch.compile(scope["program"], **settings)(*ours)
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_device=False)
    for variable, got, wanted in zip(program.outputs, actual, expected, strict=True):
        torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=variable.error)
    got, wanted = layouts_of([*ours, *actual]), layouts_of([*theirs, *expected])
    if got != wanted and device != "cpu":  # Eager's own strides may differ between devices.
        theirs = copy_arguments(program.arguments, device)
        wanted = layouts_of([*theirs, *scope["program"](*theirs)])
    assert got == wanted, "layouts differ"


def difference(seed, device="cpu", **options):
    """A report on how program `seed` differs from eager on the CPU, or None."""
    program = Program(seed)
    try:
        compare(program, device, options)
    except Exception as problem:
        inputs = [(a.dtype, list(a.shape), a.stride()) for a in program.arguments]
        settings = f"{program.isa}, dynamic={program.dynamic}"
        return f"seed {seed} ({settings}): {str(problem)[:600]}\n{inputs}\n{program.source}"
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    for report in filter(None, map(difference, range(first, first + count))):
        print(report, flush=True)
    print(braze.stats())
