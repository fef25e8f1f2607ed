"""Attention's gradients against float64, with the dropout mask read back from a compiled call."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Case:
    queries: int
    keys: int
    key_size: int = 24
    groups: int = 2
    mask: str | None = None
    causal: bool = False
    dropout: float = 0.0

    def make_mask(self):
        shown = torch.rand(2, 1, self.queries, self.keys) < 0.8
        shown[0, 0, 0] = False
        diagonal = torch.ones(self.queries, self.keys, dtype=torch.bool).tril(3)
        return {
            None: None,
            "bool": shown,
            "float": torch.randn(shown.shape).masked_fill(~shown, -math.inf),
            "lowest": torch.zeros(shown.shape).masked_fill(~shown, torch.finfo(torch.float32).min),
            "diagonal": diagonal,
            "padding": torch.arange(self.keys) < torch.tensor([3, self.keys]).view(2, 1, 1, 1),
        }[self.mask]


def check_gradients(case, compile_fn, dtype=torch.float32, tolerance=2e-5):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(
            q, k, v, mask, case.dropout, case.causal, enable_gqa=True
        )

    # With dropout, values are as wide as there are keys, so that they can show the weights.
    value_size = case.keys if case.dropout else case.key_size
    shapes = [(case.queries, 4, case.key_size), (case.keys, case.groups, case.key_size)]
    shapes.append((case.keys, case.groups, value_size))
    leaves = [torch.randn(2, *shape).to(dtype).transpose(1, 2).requires_grad_() for shape in shapes]
    mask = case.make_mask()
    gradient = torch.randn(2, 4, case.queries, value_size).to(dtype)
    compiled = compile_fn(attend)

    def run(q, k, v):
        torch.manual_seed(1)
        return compiled(q, k, v, mask)

    result = run(*leaves)
    q, k, v = precise = [x.detach().double().requires_grad_() for x in leaves]
    identity = torch.eye(case.keys).expand(2, case.groups, -1, -1)
    precise_mask = mask if mask is None or mask.dtype == torch.bool else mask.double()
    weights = F.scaled_dot_product_attention(
        q, k, identity.double(), precise_mask, is_causal=case.causal, enable_gqa=True
    )
    if case.dropout:
        kept = run(*leaves[:2], torch.empty_like(leaves[2]).copy_(identity).requires_grad_()) != 0
        visible = kept[weights > 0]
        assert abs(1 - visible.float().mean() - case.dropout) < 2 / math.sqrt(len(visible))
        weights = weights * kept / (1 - case.dropout)
    expected = weights @ v.repeat_interleave(4 // case.groups, 1)
    for actual, wanted in zip(
        (result, *torch.autograd.grad(result, leaves, gradient)),
        (expected, *torch.autograd.grad(expected, precise, gradient.double())),
        strict=True,
    ):
        allowed = tolerance * float(wanted.detach().abs().max())
        torch.testing.assert_close(actual.double(), wanted, rtol=0, atol=allowed)
