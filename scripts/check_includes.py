"""Fails if a C++ file includes a folder that the table in docs/architecture.md does not allow."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The libraries that only some folders may see.
CONFINED = {"llvm": {"jit"}, "clang": {"jit"}, "nanobind": {"python"}}
PUBLIC_LIBRARIES = {"dlpack"}


def allowed_folders(page: str) -> dict[str, set[str]]:
    """Each row names earlier ones, and gets all that those may include."""
    allowed: dict[str, set[str]] = {}
    for folder, uses in re.findall(r"^\| `(\w+)/` \|.*\|([\w, ]*)\|$", page, re.MULTILINE):
        allowed[folder] = {folder}.union(*(allowed[used] for used in re.findall(r"\w+", uses)))
    return allowed


def faults_in(text: str, folder: str, allowed: set[str]) -> list[str]:
    faults = []
    for bracket, first, rest in re.findall(r'^#include ([<"])(\w+)/([^>"]*)', text, re.MULTILINE):
        if bracket == '"':
            is_fine = ("include" if first == "braze" else first) in allowed
        elif folder == "include":
            is_fine = first in PUBLIC_LIBRARIES
        else:
            is_fine = folder in CONFINED.get(first, {folder})
        if not is_fine:
            faults.append(f"{folder}/ may not include {first}/{rest}")
    return faults


def main() -> int:
    allowed = allowed_folders((ROOT / "docs/architecture.md").read_text())
    built = {file.parent.name for file in ROOT.glob("*/CMakeLists.txt")}
    faults = [f"docs/architecture.md has no row for {folder}/" for folder in built - allowed.keys()]
    for folder, folders in allowed.items():
        for file in sorted([*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cpp")]):
            found = faults_in(file.read_text(), folder, folders)
            faults += [f"{file.relative_to(ROOT)}: {fault}" for fault in found]
    print(*faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
