"""What profilers, debuggers, terminals and browsers get to see."""

import json
import os
import pty
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import braze
from processes import run, run_python


def mixed(x):
    return torch.special.bessel_j0((x @ x).softmax(-1)).abs().cumsum(0)


def test_each_kernel_is_an_event_of_the_profiler(tmp_path):
    compiled = braze.compile(lambda x: (x @ x).softmax(-1))
    x = torch.randn(8, 8, requires_grad=True)
    compiled(x).square().sum().backward()
    with torch.profiler.profile() as profiler:
        compiled(x).square().sum().backward()
    counts = {row.key: row.count for row in profiler.key_averages() if "braze::" in row.key}
    assert counts["braze::softmax"] == 1
    assert any("softmax_backward" in name for name in counts)
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert counts.keys() <= {event["name"] for event in events}


def test_a_fault_under_the_profiler_ends_its_event():
    compiled, x = braze.compile(lambda x, i: x[i]), torch.ones(3)
    compiled(x, torch.tensor([0]))
    with torch.profiler.profile() as profiler:
        with pytest.raises(IndexError):
            compiled(x, torch.tensor([5]))
        x.cosh()
    assert next(e for e in profiler.events() if e.name == "aten::cosh").cpu_parent is None


KERNEL = "import os, torch, braze; f = braze.compile(lambda x: x.erf().sum()); f(torch.ones(9))"


def test_perf_is_told_the_names():
    path = Path(f"/tmp/perf-{run_python(KERNEL + '; print(os.getpid())', BRAZE_PERF_MAP=1)}.map")
    _address, size, name = path.read_text().split()
    path.unlink()
    assert int(size, 16) > 0
    assert name == "braze_erf_sum"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_in_a_kernel_by_its_name():
    script = ["set breakpoint pending on", "break braze_erf_sum", "run", "backtrace 1"]
    arguments = [word for line in script for word in ("-ex", line)]
    done = run("gdb", "-nx", "-batch", *arguments, "--args", sys.executable, "-c", KERNEL)
    assert "in braze_erf_sum ()" in done.stdout


@pytest.mark.slow
def test_a_long_compile_shows_progress_on_a_terminal(tmp_path):
    lines = [f"%{k} = f32[{k + 2}] input {k} [1]" for k in range(200)]
    lines += [f"%{k + 200} = f32[{k + 2}] erf %{k}" for k in range(200)]
    lines += [f"output %{k + 200} [1]" for k in range(200)]
    (tmp_path / "graph").write_text("\n".join(lines))
    ours, terminal = pty.openpty()
    subprocess.run(
        ["braze", "compile", tmp_path / "graph"],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
    )
    os.write(terminal, b"end")
    shown = ""
    while not shown.endswith("end"):
        shown += os.read(ours, 1 << 16).decode()
    assert "braze: compiling kernels: " in shown
    assert shown.endswith(" \rend")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return {value for key, value in self.attributes if key == name}


def test_explain_writes_one_page_with_everything(tmp_path):
    report = braze.explain(mixed, torch.randn(8, 8), profile=True, html=tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert not page.tags & {"script", "link", "img"}
    assert page.values("href") == {f"#{anchor}" for anchor in page.values("id")}
    assert len(page.values("fill")) == len(report.kernels) + 2  # Also white and red.
    for kernel in report.kernels:
        assert all(t in page.text for t in (kernel.source, kernel.timing(), *kernel.locations))
    assert all(reason in page.text for reason in report.fallback_reasons.values())


def test_the_page_says_why_kernels_stayed_apart():
    report = braze.explain(lambda x: (x - x.mean(0)).sum(1), torch.randn(300, 301))
    assert report.fusion_refusals
    assert all(refusal in Page(report.html()).text for refusal in report.fusion_refusals)


def test_a_file_name_stays_text_in_the_page():
    fn = eval(compile("lambda x: x.sin()", "<img src=x>&amp;.py", "eval"))
    page = Page(braze.explain(fn, torch.ones(3)).html())
    assert "img" not in page.tags
    assert "<img src=x>&amp;.py:1" in page.text
