"""Seeded programs of several steps on a random model, checked against eager at each step.

As a script: multistep_programs.py FIRST_SEED COUNT, which prints each program that differs.

Eager runs in the program's dtype and in float64, with the compiled model's state and draws.
In float64, the gradients are also checked against finite differences of the compiled model.
"""

import copy
import itertools
import random
import sys
import tempfile
import traceback
import warnings

import torch
import torch._functorch.config
from torch import nn
from torch.utils._pytree import tree_leaves

import braze
from random_models import WIDTH, Source

ROWS = 9


def floats_of(tree):
    return [x for x in tree_leaves(tree) if torch.is_tensor(x) and x.is_floating_point()]


def assert_as_near(ours, eager, exact, epsilon):
    """braze may be a few times as far from float64 as eager is, plus a few roundings."""
    scale = max([1.0, *(float(x.detach().abs().max()) for x in floats_of(exact))])
    for k, (got, wanted, truth) in enumerate(
        zip(*map(tree_leaves, (ours, eager, exact)), strict=True)
    ):
        assert (got is None) == (wanted is None), f"value {k} is {got}, and in eager {wanted}"
        if wanted is not None:
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"value {k}"
            allowed = 4 * float((wanted.double() - truth).detach().abs().max()) + epsilon * scale
            torch.testing.assert_close(got.double(), truth.double(), rtol=0, atol=allowed)


class Program:
    def __init__(self, seed, options):
        self.chance = chance = random.Random(seed)
        torch.manual_seed(seed)
        self.dtype = chance.choice([torch.float64, torch.float32, torch.float32])
        self.autocasts = self.dtype == torch.float32 and chance.random() < 0.4
        self.epsilon = 0.04 if self.autocasts else 100 * torch.finfo(self.dtype).eps
        self.source = Source(chance, has_kinks=self.dtype == torch.float64)
        self.model = self.source.model().to(self.dtype)
        self.references = [
            self.source.model(True).to(dtype) for dtype in (self.dtype, torch.float64)
        ]
        self.dynamic, self.budget = chance.random() < 0.1, chance.choice([1.0, 1.0, 1.0, 0.5, 0.0])
        self.options = options | {"fallback": False, "freeze": chance.random() < 0.7}
        self.compiled = braze.compile(self.model, dynamic=self.dynamic, **self.options)
        self.log, self.seen_draws = [], []

    def run(self):
        chance = self.chance
        calls = chance.choice([[self.train]] * 5 + [[self.infer]] * 3 + [[self.train, self.infer]])
        rare = [(self.reload, 0.08), (self.export, 0.03), (self.compiled_optimizer, 0.01)]
        rare += [(self.penalize, 0.03)]
        steps = [step for step, odds in rare if chance.random() < odds]
        steps += [self.change_weights] * chance.randint(1, 3)
        chance.shuffle(steps)
        with torch._functorch.config.patch(activation_memory_budget=self.budget):
            for call, step in zip(itertools.cycle(calls), [None, *steps]):
                for action in filter(None, (step, call)):
                    self.log.append(action.__name__)
                    action()

    def inputs(self):
        rows = self.chance.choice([ROWS, 12, 21]) if self.dynamic else ROWS
        return torch.randn(rows, WIDTH, dtype=self.dtype), torch.randint(5, (rows,))

    def autocast(self, enabled=True):
        return torch.autocast("cpu", enabled=self.autocasts and enabled)

    def compare(self, run, finish, trains):
        """`finish(results, x)` goes on from a call's results, in the same way for all three."""
        (x, ids), drawn, outcomes = self.inputs(), None, []
        for model in self.references:
            model.load_state_dict(self.model.state_dict())
        for model in (self.model, *self.references):
            model.train(trains).zero_grad()
            own = x.to(model.scale.dtype, copy=True).requires_grad_(trains)
            with torch.set_grad_enabled(trains), self.autocast(own.dtype == self.dtype):
                results, logged, kept = run(own, ids) if drawn is None else model(own, ids, drawn)
            drawn = [draw.detach() for draw in kept] if drawn is None else drawn
            finish(results, own)
            gradients = [leaf.grad for leaf in (own, *model.parameters())]
            outcomes.append([(results, logged), gradients, list(model.buffers())])
        for part in zip(*outcomes, strict=True):
            assert_as_near(*part, self.epsilon)
        for draw in drawn:
            assert not any(torch.equal(draw, other) for other in self.seen_draws), "a draw repeats"
            self.seen_draws.append(draw)

    def loss(self):
        """A function of some of the results."""
        weights = [self.chance.choice([0, 1, -0.5]) for _ in range(3)]
        weights[0] = weights[0] if self.chance.random() < 0.3 else 1
        return lambda results: sum(
            (
                weight * y.double().sin().sum()
                for y, weight in zip(results, weights, strict=False)
                if weight
            ),
            torch.zeros((), requires_grad=True),
        )

    def train(self):
        losses = [self.loss() for _ in range(self.chance.choice([1, 1, 2]))]

        def finish(results, _x):
            for loss in losses:
                loss(results).backward(retain_graph=loss is not losses[-1])

        self.compare(self.compiled, finish, trains=True)
        cuts_gradients = "no_grad" in self.source.regions or "bernoulli" in self.source.text()
        if self.dtype == torch.float64 and not cuts_gradients:
            self.differentiate_numerically(losses[0])

    def differentiate_numerically(self, loss, step=1e-7):
        (x, ids), seed = self.inputs(), self.chance.getrandbits(31)
        state, leaves = (
            copy.deepcopy(self.model.state_dict()),
            [x.requires_grad_(), *self.model.parameters()],
        )
        starts, directions = (
            [x.detach().clone() for x in leaves],
            list(map(torch.randn_like, leaves)),
        )

        def at(distance):
            self.model.load_state_dict(state)
            with torch.no_grad():
                for leaf, start, direction in zip(leaves, starts, directions, strict=True):
                    leaf.copy_(start + distance * direction)
            torch.manual_seed(seed)
            return loss(self.compiled(x, ids)[0])

        measured = (at(step).item() - at(-step).item()) / (2 * step)
        found = zip(torch.autograd.grad(at(0), leaves, allow_unused=True), directions, strict=True)
        slope = sum(
            float((gradient * way).sum()) for gradient, way in found if gradient is not None
        )
        assert abs(measured - slope) < 1e-5 * (1 + abs(slope)), f"{slope} against {measured}"

    def infer(self):
        self.compare(self.compiled, lambda *_: None, trains=False)

    def penalize(self):
        def finish(results, x):
            (slope,) = torch.autograd.grad(results[0].sin().sum() + x.sum(), x, create_graph=True)
            (slope.square().sum() + x.sum()).backward()

        # Eager has no second gradient for its fused attention.
        if not (self.source.draws or "scaled_dot" in self.source.text() or self.autocasts):
            compiled = braze.compile(self.model, **self.options | {"fallback": True})
            with warnings.catch_warnings(action="ignore", category=braze.FallbackWarning):
                self.compare(compiled, finish, trains=True)

    def change_weights(self):
        weights = list(self.model.parameters())
        weight, how = (
            self.chance.choice([self.model.first.weight, *weights]),
            self.chance.randrange(7),
        )
        self.log[-1] += f" {how}"
        if how == 0:
            weight.data += torch.randn_like(weight) / 4
        elif how == 1:
            weight.detach().numpy().flat[self.chance.randrange(weight.numel())] += 1
        elif how == 2:
            nn.utils.vector_to_parameters(
                nn.utils.parameters_to_vector(weights).detach() * 0.9, weights
            )
        elif how == 3:
            self.model.load_state_dict(self.source.model().state_dict())
        elif how == 4:
            weight.data = torch.randn_like(weight) / 3
        else:
            for each in weights:
                each.grad = torch.randn_like(each)
            torch.optim.AdamW(weights, lr=0.05, fused=how == 5).step()

    def compiled_optimizer(self):
        kind = self.chance.choice([torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
        ours = self.model.first.weight
        ours.grad = torch.randn_like(ours).relu()
        theirs, rate = copy.deepcopy(ours), self.chance.choice([0.0, 0.125])
        theirs.grad = ours.grad.clone()
        braze.compile(kind([ours], lr=torch.tensor(rate)).step, **self.options)()
        kind([theirs], lr=rate).step()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)

    def reload(self):
        """The next call finds its graph in the cache."""
        torch.compiler.reset()

    def export(self):
        if self.autocasts or "checkpoint" in self.source.regions:
            return
        with tempfile.NamedTemporaryFile() as file:
            rows = {0: torch.export.Dim("rows", min=2)} if self.dynamic else None
            braze.export(self.model.eval(), self.inputs(), file.name, (rows, rows))
            loaded = braze.load(file.name)

        def run(*args):
            self.model(*args)  # For its buffers, which the loaded model keeps to itself.
            return loaded(*args)

        for _ in range(1 if self.source.draws else 2):
            if not (self.source.draws and "buffer" in self.source.regions):
                self.compare(run, lambda *_: None, trains=False)


def difference(seed, **options):
    """A report on how program `seed` differs from eager, or None."""
    torch.compiler.reset()
    program = Program(seed, options)
    try:
        program.run()
    except Exception as problem:
        settings = {
            name: vars(program)[name] for name in ("dtype", "autocasts", "dynamic", "budget")
        }
        place = traceback.extract_tb(problem.__traceback__)[-1]
        return (
            f"seed {seed} after {program.log}, with {settings | program.options}, in {place.name}:"
            f" {problem!r:.600}\n{program.source.text()}"
        )
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    for report in filter(None, map(difference, range(first, first + count))):
        print(report, flush=True)
    print(braze.stats())
