"""Tests and times braze on this machine's GPU. It installs and downloads nothing."""

from __future__ import annotations  # So that an old Python gets as far as the checks.

import argparse
import io
import os
import pkgutil
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from check_gpu_python import check_gpu, check_modules, check_python

PAYLOAD = "payload.tar.xz"
OLDEST_GLIBC = (2, 34)
MOST_JOBS = 16  # Each has a context on the GPU.
CORES_FOR_A_COLD_RUN = 4  # Inductor compiles in parallel.
GIST = re.compile(r"\| |=+ .*(passed|SUMMARY)")

TEST_FILES = {
    "sweeps": ["tests/python/test_gpu_sweeps.py"],
    "pitfalls": ["tests/python/test_pitfalls.py"],
    "models": ["tests/python/test_gpu_models.py", "tests/python/test_gpu_workloads.py"],
}
SANITIZERS = {"memcheck": ["--report-api-errors", "no"], "racecheck": []}
SUITES = ("gpu_kernels", "gpu_shapes", "gpu_models")
PARTS = {
    "tests": "the tests of the kernels, matmuls, attention and the driver",
    "sweeps": "OpInfo and the random programs",
    "pitfalls": "the programs that tensor compilers get wrong",
    "models": "BERT, Llama, ViT and ResNet, and the benchmarks' workloads at small sizes",
    **{tool: f"a slice of the tests under compute-sanitizer's {tool}" for tool in SANITIZERS},
    **dict.fromkeys(SUITES, "that suite of the benchmark, beside Inductor and eager"),
}


@dataclass
class Command:
    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:13}{text}" for name, text in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("parts", nargs="*", metavar="PART", help="a part, or one workload (default: all parts)")
    add("--logs", type=Path, default=Path("braze-logs"), help="a folder (default: %(default)s)")
    add("--jobs", type=int, default=min(cores, MOST_JOBS), help="default: %(default)s")
    add("-k", default="", metavar="EXPRESSION", help="only these tests, as in pytest")
    add("--emulator", action="store_true", help="use no GPU: emulate the quick tests, small sizes")
    flags = parser.parse_args()
    flags.parts = flags.parts or list(PARTS)
    for part in flags.parts:
        if part not in PARTS and not part.endswith(("_f32", "_bf16")):
            parser.error(f"unknown part {part!r}; choose from {', '.join(PARTS)}")
    if flags.jobs < 1:
        parser.error("--jobs must be at least 1")
    return flags


def check_host() -> None:
    library, version = platform.libc_ver()
    if (platform.system(), platform.machine(), library) != ("Linux", "x86_64", "glibc"):
        sys.exit(f"braze needs x86-64 Linux with glibc, not {platform.platform()}")
    if tuple(map(int, version.split("."))) < OLDEST_GLIBC:
        sys.exit(f"glibc is {version}, not {'.'.join(map(str, OLDEST_GLIBC))} or later")


def unpack(folder: Path) -> None:
    """Afterwards, this process and its children find what the pack carries."""
    with tarfile.open(fileobj=io.BytesIO(pkgutil.get_data(__name__, PAYLOAD) or b"")) as tar:
        tar.extractall(folder, filter="tar")
    site = folder / "site"
    sys.path.insert(0, str(site))
    for name, first in {
        "PYTHONPATH": [site],
        "PATH": [site / "bin", Path(sys.executable).parent],
    }.items():
        os.environ[name] = os.pathsep.join(map(str, filter(None, [*first, os.getenv(name)])))
    os.environ.update(HF_HUB_OFFLINE="1", PYTHONUNBUFFERED="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def both(*expressions: str) -> str:
    return " and ".join(f"({expression})" for expression in expressions if expression)


def pytest(flags: argparse.Namespace, *args: str, marker: str = "", names: str = "") -> Command:
    markers = both(marker, "not slow" if flags.emulator else "")
    words = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-n", str(flags.jobs)]
    words += [
        "--emulator" if flags.emulator else "--gpu",
        "-m",
        markers,
        "-k",
        both(names, flags.k),
    ]
    # One line a test, so that a log that was cut short still says what failed.
    return Command([*words, "-v", "--tb=short", *args], {"OMP_NUM_THREADS": "1"})


def sanitized(tool: str, flags: argparse.Namespace) -> Command | str:
    beside_cuda = Path(os.getenv("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{beside_cuda}")
    if flags.emulator or sys.modules["torch"].version.hip or program is None:
        return "it needs an NVIDIA GPU and compute-sanitizer"
    tests = pytest(flags, "tests/python", marker="sanitized", names="not libraries")
    words = [program, "--tool", tool, *SANITIZERS[tool], "--target-processes", "all"]
    # A tensor from PyTorch's pool has no edge that memcheck could see.
    variables = tests.variables | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return Command([*words, "--error-exitcode", "1", *tests.words], variables)


def benchmark(name: str, flags: argparse.Namespace) -> Command:
    jobs = max(1, flags.jobs // CORES_FOR_A_COLD_RUN)
    words = [sys.executable, "benchmarks/run.py", name, "--jobs", str(jobs), "--seconds", "1"]
    # On the CPU, Inductor would need a C++ compiler.
    where = ["--emulator", "--with", "braze", "eager"] if flags.emulator else ["--gpu"]
    return Command(words + where)


def command_of(part: str, flags: argparse.Namespace) -> Command | str:
    """Or else why the part is skipped."""
    if part == "tests":
        others = [f"--ignore={file}" for files in TEST_FILES.values() for file in files]
        return pytest(flags, "tests/python", *others)
    if part in TEST_FILES:
        return pytest(flags, *TEST_FILES[part])
    return sanitized(part, flags) if part in SANITIZERS else benchmark(part, flags)


def passes(command: Command, folder: Path, log: Path) -> bool:
    """Prints the end of the log if it fails, and otherwise any tables or count of tests."""
    with log.open("w") as file:
        variables = os.environ | command.variables
        done = subprocess.run(command.words, cwd=folder, env=variables, stdout=file, stderr=file)
    lines = log.read_text(errors="replace").splitlines()
    for line in lines[-30:] if done.returncode else filter(GIST.match, lines):
        print(f"\n{line}" if "(ms)" in line else line, flush=True)
    return done.returncode == 0


def main() -> None:
    flags = parse_arguments()
    check_host()
    check_python()
    summary = []
    with tempfile.TemporaryDirectory(prefix="braze-") as name:
        unpack(folder := Path(name))
        check_modules("xdist")
        if not flags.emulator:
            check_gpu()
        flags.logs.mkdir(parents=True, exist_ok=True)
        if not passes(Command(["braze", "doctor"]), folder, flags.logs / "doctor.log"):
            sys.exit("braze does not run on this machine")
        for part in flags.parts:
            print(f"\n== {part}", flush=True)
            command, start = command_of(part, flags), time.monotonic()
            if isinstance(command, str):
                outcome = f"skipped: {command}"
            else:
                passed = passes(command, folder, flags.logs / f"{part}.log")
                outcome = f"{'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s"
            print(outcome, flush=True)
            summary.append(f"{part:24}{outcome}")
            (flags.logs / "summary.txt").write_text("\n".join(summary) + "\n")
    print(f"\n== summary; the logs are in {flags.logs}", *summary, sep="\n")
    sys.exit(any("FAILED" in line for line in summary))
