"""Installing from conda-forge, with no conda on the machine."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pulumi_spur_provider.errors import SpurError

from . import cache


def install(specs: list[str], prefix: Path) -> None:
    try:
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may already run an event loop
            thread.submit(asyncio.run, _install(specs, prefix)).result()
    except Exception as error:  # rattler's exceptions share no base class
        raise SpurError(
            f"cannot install {', '.join(specs)} from conda-forge: {error}\nPut the programs on PATH, or try again."
        ) from None


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler  # slow to load, and needed only once on a machine

    downloads = cache.root() / "conda"
    gateway = rattler.Gateway(cache_dir=downloads / "index")
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
