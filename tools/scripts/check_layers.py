"""Fails if an include, an import or a namespace breaks the table in docs/architecture.md."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The libraries that only one folder may see.
CONFINED = {"llvm": "codegen/jit/", "clang": "codegen/jit/", "nanobind": "python/"}
ROW = re.compile(r"^\| `([\w/]+)/` \|(.*)\|([\w, ]*)\|$", re.MULTILINE)


class Layers:
    def __init__(self, page: str) -> None:
        self.uses: dict[str, set[str]] = {}
        self.parts: dict[str, list[str]] = {}
        for folder, job, used in ROW.findall(page):
            self.uses[folder] = {folder}.union(*(self.uses[x] for x in re.findall(r"\w+", used)))
            self.parts[folder] = re.findall(r"`(\w+)/`", job)

    def place(self, path: str) -> tuple[str, int]:
        """The file's row, and its subfolder's rank there. The row's own files come last."""
        folder = max((row for row in self.uses if path.startswith(f"{row}/")), key=len)
        part, is_nested, _ = path.removeprefix(f"{folder}/").partition("/")
        if is_nested and part not in self.parts[folder]:
            raise LookupError(f"the table does not name {folder}/{part}/")
        return folder, [*self.parts[folder], ""].index(part if is_nested else "")

    def allows(self, path: str, used: str) -> bool:
        (folder, rank), (other, other_rank) = self.place(path), self.place(used)
        return other_rank <= rank if other == folder else other in self.uses[folder]

    def faults_in_cpp(self, path: str, text: str) -> Iterator[str]:
        folder, _ = self.place(path)
        for bracket, first, rest in re.findall(r'^#include ([<"])(\w+)/([^>"]*)', text, re.M):
            if bracket == '"':
                is_fine = first == "braze" or self.allows(path, f"{first}/{rest}")
            else:
                home = CONFINED.get(first, "")
                is_fine = first == "dlpack" if folder == "include" else path.startswith(home)
            if not is_fine:
                yield f"it may not include {first}/{rest}"
        top = folder.partition("/")[0]
        for name in re.findall(r"^namespace braze::(\w+)", text, re.MULTILINE):
            if name not in (top, "detail") and top != "support":
                yield f"its namespace is not braze::{top}"

    def faults_in_python(self, path: str, text: str) -> Iterator[str]:
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("braze."):
                used = f"python/{(node.module or '').replace('.', '/')}"
                if (ROOT / used).is_dir() or used.count("/") > 2:
                    is_fine = self.allows(path, f"{used}/")
                else:
                    is_fine = node.module != "braze.backend" or path.count("/") == 2
                if not is_fine:
                    yield f"it may not import {node.module}"


def main() -> int:
    layers = Layers((ROOT / "docs/architecture.md").read_text())
    checks = {
        ".h": layers.faults_in_cpp,
        ".cpp": layers.faults_in_cpp,
        ".py": layers.faults_in_python,
    }
    tops = {file.parent.name for file in ROOT.glob("*/CMakeLists.txt")} | {"include"}
    files = sorted(file.relative_to(ROOT) for top in tops for file in (ROOT / top).rglob("*"))
    faults = [
        f"{file}: {fault}\n"
        for file in files
        if file.suffix in checks
        for fault in checks[file.suffix](str(file), (ROOT / file).read_text())
    ]
    sys.stderr.writelines(faults)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
