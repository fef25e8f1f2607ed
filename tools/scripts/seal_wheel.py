"""Makes a wheel self-contained: seal_wheel.py WHEEL FOLDER writes the result into that folder.

Each library from the environment goes inside under a new file name, and with new names for its
symbols, so that it meets no other copy in the process, such as PyTorch's oneDNN or the system's
libstdc++. OpenMP stays out: braze runs on PyTorch's.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = Path(sys.prefix)
FROM_THE_HOST = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|gomp))\.so.*")
COMPILED_IN = {
    "llvmdev",
    "clangdev",
    "cli11",
    "nlohmann_json",
    "nanobind",
    "dlpack",
    "onnxruntime-cpp",
}
SEARCH_PATH = "$ORIGIN:$ORIGIN/../torch/lib"


def run(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True)


def needed_by(binary: Path) -> list[str]:
    return run("patchelf", "--print-needed", binary).split()


def bundle_libraries(package: Path) -> dict[str, Path]:
    """Copies in what the package's binaries need. Returns each copy by its old name."""
    pending = sorted(package.glob("*.so"))
    own = {binary.name for binary in pending}
    copies: dict[str, Path] = {}
    while pending:
        for name in needed_by(pending.pop()):
            if name not in own and name not in copies and not FROM_THE_HOST.fullmatch(name):
                copies[name] = package / name.replace("lib", "libbraze_", 1)
                run("llvm-strip", "--strip-unneeded", PREFIX / "lib" / name, "-o", copies[name])
                pending.append(copies[name])
    return copies


def defined_symbols(binary: Path) -> set[str]:
    rows = map(str.split, run("llvm-nm", "--dynamic", "--defined-only", binary).splitlines())
    return {name.split("@")[0] for _, kind, name in rows if kind != "A"}


def rename(binaries: list[Path], copies: dict[str, Path], table: Path) -> None:
    symbols = sorted(set().union(*map(defined_symbols, copies.values())))
    table.write_text("".join(f"{symbol} {symbol}.braze\n" for symbol in symbols))
    for binary in binaries:
        run("patchelf", "--rename-dynamic-symbols", table, binary)
        for name in copies.keys() & set(needed_by(binary)):
            run("patchelf", "--replace-needed", name, copies[name].name, binary)
        if binary in copies.values():
            run("patchelf", "--set-soname", binary.name, binary)
        # Unlike a RUNPATH, this leaves the interpreter's own path in force, where conda has OpenMP.
        run("patchelf", "--force-rpath", "--set-rpath", SEARCH_PATH, binary)


def copy_licences(libraries: list[str], folder: Path) -> None:
    """Those of the packages that are inside, as libraries or as code that was compiled in."""
    for record in (PREFIX / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if package["name"] in COMPILED_IN or {f"lib/{n}" for n in libraries} & {*package["files"]}:
            own = folder / package["name"]
            own.mkdir(parents=True)
            (own / "LICENSE.id").write_text(f"{package['version']}: {package['license']}\n")
            texts = Path(package["extracted_package_dir"], "info", "licenses")
            if texts.is_dir():
                shutil.copytree(texts, own, dirs_exist_ok=True)


def platform_tag(binaries: list[Path]) -> str:
    versions = "".join(run("llvm-readelf", "--version-info", binary) for binary in binaries)
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions)))
    return f"manylinux_2_{newest}_x86_64"


def main(wheel: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        run(sys.executable, "-m", "wheel", "unpack", "--dest", name, wheel)
        (root,) = Path(name).iterdir()
        (info,) = root.glob("*.dist-info")
        copies = bundle_libraries(root / "braze")
        binaries = sorted((root / "braze").glob("*.so*"))
        rename(binaries, copies, Path(name, "symbols"))
        copy_licences(list(copies), info / "licenses")
        tags = (info / "WHEEL").read_text()
        (info / "WHEEL").write_text(tags.replace("linux_x86_64", platform_tag(binaries)))
        destination.mkdir(exist_ok=True)
        print(run(sys.executable, "-m", "wheel", "pack", "--dest-dir", destination, root), end="")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
