"""Writes pyproject.toml's commands and entry points into the folder given.

With that folder on PYTHONPATH and its bin/ on PATH, a checkout acts as an installed package and
the environment, which all checkouts share, stays as it is.
"""

import sys
import tomllib
from pathlib import Path


def main(site: Path) -> None:
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    metadata = site / f"{project['name']}.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
    )
    with (metadata / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            file.write(f"[{group}]\n")
            file.writelines(f"{name} = {target}\n" for name, target in entries.items())

    (site / "bin").mkdir(exist_ok=True)
    for name, target in project["scripts"].items():
        module, function = target.split(":")
        command = site / "bin" / name
        command.write_text(
            f"#!/usr/bin/env python3\nfrom {module} import {function}\n\n"
            f"raise SystemExit({function}())\n"
        )
        command.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
