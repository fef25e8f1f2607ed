"""Trains a model in eager and with braze under each kind of parallelism. Run it with torchrun."""

import copy
import json
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import braze

WIDTH, HEAD = 64, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2048), nn.Linear(2048, WIDTH)

    def forward(self, x):
        normal = self.norm(x)
        heads = [
            f(normal).unflatten(2, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v)
        ]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


def replicated(model, mesh):
    # Small buckets make Dynamo split the graph, so that reductions overlap the backward pass.
    return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)


def sharded(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh):
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
    plan |= {name: RowwiseParallel() for name in ("out", "down")}
    for block in model:
        parallelize_module(block, mesh, plan)
    return model


def losses(model, run, seed):
    generator = torch.Generator().manual_seed(seed)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, foreach=False)
    found = []
    for x in torch.randn(4, 3, 10, WIDTH, generator=generator):
        optimizer.zero_grad()
        loss = F.mse_loss(run(x), x.flip(2))
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def main():
    warnings.simplefilter("error", braze.FallbackWarning)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    results = {}
    for wrap in (replicated, sharded, tensor_parallel):
        torch.compiler.reset()
        torch.manual_seed(0)
        model = nn.Sequential(Block(), Block())
        theirs, ours = (wrap(copy.deepcopy(model), mesh) for _ in range(2))
        seed = 0 if wrap is tensor_parallel else dist.get_rank()
        graphs = braze.stats()["graphs_compiled"]
        results[wrap.__name__] = {
            "eager": losses(theirs, theirs, seed),
            "braze": losses(ours, braze.compile(ours, fallback=False), seed),
            "graphs": braze.stats()["graphs_compiled"] - graphs,
        }
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
