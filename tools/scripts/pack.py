"""Packs braze for a GPU machine with no network: pack.py FOLDER adds a zipapp beside its wheel."""

import importlib.metadata
import lzma
import shutil
import sys
import tarfile
import tempfile
import zipapp
import zipfile
from pathlib import Path

import write_entry_points
from run_pack import PAYLOAD

ROOT = Path(__file__).parents[2]
MOST_MIB = 55  # It has to travel in 64 MiB, together with a checkout.
FROM_THE_CHECKOUT = ("pyproject.toml", "tests/python", "benchmarks")
# Pure Python, and rare on a machine that has PyTorch. OpInfo imports it.
CARRIED = ("expecttest",)
# Nearly all of the bytes are x86 code. A higher preset takes minutes longer.
FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 1}]


def fill_site(site: Path, wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    write_entry_points.main(site)
    for name in CARRIED:
        for file in importlib.metadata.files(name) or ():
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), site / file)


def write_payload(path: Path, site: Path) -> None:
    def without_bytecode(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if "__pycache__" in member.name else member

    with lzma.open(path, "w", filters=FILTERS) as xz, tarfile.open(fileobj=xz, mode="w") as tar:
        tar.add(site, "site", filter=without_bytecode)
        for name in FROM_THE_CHECKOUT:
            tar.add(ROOT / name, name, filter=without_bytecode)


def main(folder: Path) -> None:
    wheel = max(folder.glob("*abi3*.whl"), key=lambda file: file.stat().st_mtime)
    pack = folder / "braze-gpu.pyz"
    with tempfile.TemporaryDirectory() as site, tempfile.TemporaryDirectory() as app:
        fill_site(Path(site), wheel)
        write_payload(Path(app, PAYLOAD), Path(site))
        for script in ("run_pack.py", "check_gpu_python.py"):
            shutil.copy(ROOT / "tools/scripts" / script, app)
        zipapp.create_archive(app, pack, "/usr/bin/env python3", main="run_pack:main")
    mib = pack.stat().st_size / 2**20
    if mib > MOST_MIB:
        pack.unlink()
        sys.exit(f"the pack would take {mib:.1f} MiB, and may take {MOST_MIB}")
    print(f"{pack}: {mib:.1f} MiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
