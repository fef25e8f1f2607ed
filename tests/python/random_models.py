"""Seeded random models, as source text: layers, draws, buffers, regions and several results.

Every value is a matrix of one shape. A model returns what it drew, so that eager can replay it.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 8
SMOOTH = [
    *(f"self.{layer}({{a}})" for layer in ("first", "second", "first", "tied", "norm", "batch")),
    *("{a}.tanh()", "F.gelu({a})", "F.silu({a})", "{a}.softmax(1)", "{a}.sin() * self.scale"),
    *("{a} + {b}", "{a} * {b}.sigmoid()", "{a} - {b}.mean(0)", "torch.lerp({a}, {b}.to({a}), 0.3)"),
    *("{a}.roll(1, 1)", "{a}.cumsum(0) / 4", "torch.cat({a}.chunk(2, 1)[::-1], 1)"),
    "({a} @ {b}.T).softmax(1) @ {a}",
    "F.scaled_dot_product_attention(*(t[None, None] for t in ({a}, {b}, {a})))[0, 0]",
    "self.conv({a}.T[None])[0].T",
    "{a} + self.table(ids)",
    "{a} + self.average.clone()",
    "({a} * 2).add_({b})",
]
# Rounding could take either side of a kink, unless it is as fine as in float64.
KINKED = ["{a}.relu()", "torch.maximum({a}, {b} + 0.37)", "{a} - {b}.amax(1, True)"]
# Each has the expression, what to return of it, and how to get it again from that.
DRAWS = [
    ("torch.randn_like({a})", "{new}", "{drawn}"),
    ("torch.empty_like({a}).uniform_()", "{new}", "{drawn}"),
    ("torch.rand({a}.shape, dtype={a}.dtype)", "{new}", "{drawn}"),
    ("F.dropout({a}.sigmoid(), 0.5)", "{new} != 0", "{a}.sigmoid() * {drawn} * 2"),
    ("torch.bernoulli({a}.detach().sin() / 8 + 0.5)", "{new}", "{drawn}"),
]
REGIONS = ["autocast off", "checkpoint", "checkpoint", "graph break", "no_grad"]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.tied = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.tied.weight = self.first.weight
        self.norm, self.batch = nn.LayerNorm(WIDTH, eps=0.1), nn.BatchNorm1d(WIDTH, eps=0.1)
        self.conv, self.table = nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.Embedding(5, WIDTH)
        self.scale = nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("average", torch.randn(WIDTH))


class Source:
    def __init__(self, chance, has_kinks):
        self.chance, self.ops = chance, SMOOTH + KINKED * has_kinks
        self.lines, self.replay, self.values, self.draws, self.regions = [], [], ["x"], [], set()
        self.count = 0
        for _ in range(chance.randint(2, 4)):
            if chance.random() < 0.3:
                self.region(chance.choice(REGIONS))
            else:
                self.statement("")
        if chance.random() < 0.2:
            self.regions.add("buffer")
            self.add(f"self.average.lerp_({self.pick()}.detach().mean(0).to(x.dtype), 0.25)")
        results = [self.values[-1], *(self.pick() for _ in range(chance.randint(0, 2)))]
        results = [chance.choice(["{}", "{}", "{}.T", "{}.mean()"]).format(x) for x in results]
        # The last result is only logged. Its gradient would be NaN.
        logged = f"({self.pick()} * 0).sqrt()" if chance.random() < 0.4 else "None"
        self.add(f"return [{', '.join(results)}], {logged}, [{', '.join(self.draws)}]")

    def pick(self):
        return self.values[-1] if self.chance.random() < 0.6 else self.chance.choice(self.values)

    def add(self, line, replay=None):
        self.lines.append(line)
        self.replay.append(replay or line)

    def statement(self, indent):
        self.count += 1
        names = {"a": self.pick(), "b": self.chance.choice(self.values), "new": f"v{self.count}"}
        new = names["new"]
        if self.chance.random() > 0.2:
            self.add(f"{indent}{new} = {self.chance.choice(self.ops).format(**names)}")
            self.values.append(new)
            return
        forms = self.chance.choice(DRAWS)
        for _ in range(self.chance.randint(1, 2)):  # Equal calls are the ones that could be merged.
            noise, drawn = f"noise{len(self.draws)}", f"drawn[{len(self.draws)}]"
            draw, kept, again = (x.format(**names | {"new": noise, "drawn": drawn}) for x in forms)
            self.add(f"{indent}{noise} = {draw}", f"{indent}{noise} = ({again}).to({names['a']})")
            self.add(f"{indent}kept{len(self.draws)} = {kept}")
            self.draws.append(f"kept{len(self.draws)}")
            self.add(f"{indent}{new} = {self.values[-1]} * {noise}.cos()")
            self.values.append(new)

    def region(self, kind):
        self.regions.add(kind)
        if kind == "graph break":
            self.add("torch._dynamo.graph_break()")
            return
        values, draws, ops = list(self.values), len(self.draws), self.ops
        opening = {"autocast off": 'with torch.autocast("cpu", enabled=False):'}
        opening |= {"no_grad": "with torch.no_grad():", "checkpoint": "def region():"}
        self.add(opening[kind])
        if kind == "autocast off":
            self.count += 1
            self.add(f"    v{self.count} = {self.pick()}.to(x.dtype)")
            self.values = [f"v{self.count}"]
        elif kind == "checkpoint":  # In eager, the second run would update the statistics again.
            self.ops = [op for op in ops if "self.batch" not in op and "average" not in op]
        for _ in range(self.chance.randint(1, 2)):
            self.statement("    ")
        self.values, self.ops = [*values, self.values[-1]], ops
        if kind == "checkpoint":
            made = ", ".join([self.values[-1], *self.draws[draws:]]) + ","
            self.add(f"    return {made}")
            self.add(f"{made} = checkpoint(region, use_reentrant=False)", f"{made} = region()")

    def text(self, replays=False):
        head = "def forward(self, x, ids, drawn):" if replays else "def forward(self, x, ids):"
        return "\n    ".join([head, *(self.replay if replays else self.lines)]) + "\n"

    def model(self, replays=False):
        scope = {"torch": torch, "F": F, "checkpoint": checkpoint, "__name__": __name__}
        exec(self.text(replays), scope)
        return type("Model", (Layers,), {"forward": scope["forward"]})()
