"""Installs micromamba from conda-forge into the folder given, for a machine with no conda."""

import asyncio
import sys

import rattler


async def install(prefix: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, target_prefix=prefix)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
