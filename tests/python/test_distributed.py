"""torch.distributed on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives

import braze
from eager import check


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of two ranks found. They start together on one empty cache."""
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "BRAZE_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(
        [*command, Path(__file__).with_name("on_two_ranks.py"), folder],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("kind", ["replicated", "sharded", "tensor_parallel"])
def test_two_ranks_get_the_losses_of_eager(ranks, kind):
    for rank in ranks:
        assert rank[kind]["graphs"] >= 2
        assert rank[kind]["braze"] == pytest.approx(rank[kind]["eager"], rel=1e-5)
        assert rank[kind]["braze"][-1] < rank[kind]["braze"][0]


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()


def test_kernels_run_between_the_start_of_a_collective_and_its_wait(group, tmp_path):
    def fn(x, weight):
        total = collectives.wait_tensor(collectives.all_reduce(x.sin(), "sum", group)) * 2
        gathered = collectives.wait_tensor(collectives.all_gather_single(x, 0, group))
        return total + gathered + x @ weight

    fallbacks = braze.stats()["fallbacks"]
    check(fn, torch.randn(9, 9), torch.randn(9, 9), options={"dump_dir": tmp_path})
    assert braze.stats()["fallbacks"] == fallbacks
    [dump] = tmp_path.glob("*/3_fused.txt")
    text = dump.read_text()
    assert text.index("all_gather") < text.index("call matmul") < text.index("wait_tensor")
