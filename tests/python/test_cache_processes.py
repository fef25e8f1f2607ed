"""The cache between processes, and its command."""

import json
import sys
from pathlib import Path

from manual import ROOT
from processes import run, run_python

PROGRAM = """
import json, os, torch, braze
torch.set_num_threads(1)

def train():
    model = torch.nn.Sequential(torch.nn.Linear(20, 30), torch.nn.LayerNorm(30), torch.nn.GELU())
    x = torch.randn(7, 20, requires_grad=True)
    compiled = torch.compile(model, backend="braze", options={"fallback": False})
    ours, theirs = (torch.autograd.grad(f(x).square().sum(), x) for f in (compiled, model))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
"""
ONCE = PROGRAM + "train()\nprint(json.dumps(braze.stats()))"
RACE = f"""{PROGRAM}
import braze._backend.graphs, networkx, multiprocessing
context = multiprocessing.get_context("fork")
start = context.Barrier(16)
racers = [context.Process(target=lambda: (start.wait(), train())) for _ in range(16)]
for racer in racers:
    racer.start()
for racer in racers:
    racer.join()
assert [racer.exitcode for racer in racers] == [0] * 16
train()
print(json.dumps(braze.stats()))
"""


def cache_command(folder, *arguments):
    return json.loads(run("braze", "cache", *arguments, "--json", BRAZE_CACHE_DIR=folder).stdout)


def test_sixteen_processes_race_on_an_empty_cache(tmp_path):
    after = run_python(RACE, BRAZE_CACHE_DIR=tmp_path)
    assert (after["kernels_compiled"], after["graph_cache_hits"]) == (0, 1)
    assert cache_command(tmp_path, "verify")["damaged"] == []
    assert not list(tmp_path.glob("*partial*"))


def test_a_bundle_warms_another_folder(tmp_path):
    first, second, inductor = (tmp_path / name for name in ("first", "second", "inductor"))
    inductor.mkdir()
    assert run_python(ONCE, BRAZE_CACHE_DIR=first)["kernels_compiled"] > 0
    (graph,) = cache_command(first, "ls", "--kind", "graph")
    shown = cache_command(first, "show", graph["key"][:10])
    assert "aten.gelu_backward.default" in shown["ops"]
    assert str(tmp_path) not in str(shown["key_parts"])
    cache_command(first, "export", tmp_path / "bundle")
    cache_command(first, "clear")
    cache_command(second, "import", tmp_path / "bundle")

    warm = run_python(ONCE, BRAZE_CACHE_DIR=second, TORCHINDUCTOR_CACHE_DIR=inductor)
    assert (warm["kernels_compiled"], warm["cache_misses"], warm["graph_cache_hits"]) == (0, 0, 1)
    assert not list(inductor.iterdir())


def test_a_bundle_from_an_earlier_release_opens_and_is_not_misread(tmp_path):
    cache_command(tmp_path, "import", ROOT / "tests/core/cache/version_1_release.bundle")
    assert {entry["kind"] for entry in cache_command(tmp_path, "ls")} >= {"graph"}
    assert cache_command(tmp_path, "verify")["damaged"] == []
    assert run_python(ONCE, BRAZE_CACHE_DIR=tmp_path)["graph_cache_hits"] == 0


def test_a_graph_is_kept_for_processors_with_the_same_16_bit_instructions(tmp_path):
    run_python(ONCE, BRAZE_CACHE_DIR=tmp_path)
    (graph,) = cache_command(tmp_path, "ls", "--kind", "graph")
    parts = cache_command(tmp_path, "show", graph["key"])["key_parts"]
    host = Path("/proc/cpuinfo").read_text().split()
    assert (parts["AMX"] != "no") == ("amx_bf16" in host)
    assert (parts["fast bfloat16"] == "yes") == ("AuthenticAMD" in host and "avx512_bf16" in host)


def test_the_command_does_not_import_pytorch():
    program = "import sys, braze.cli; print(braze.cli.main(), 'torch' in sys.modules)"
    printed = run(sys.executable, "-c", program, "doctor").stdout
    assert printed.endswith("0 False\n")
    assert "pytorch" in printed
