"""Starting a sandbox at the size of a large site."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from pulumi_spur_provider.config.files import MIB, SMALL
from pulumi_spur_sandbox.sandbox import Sandbox
from pulumi_spur_sandbox.spur.fleet import load_fleet

from .stacks import TEN_THOUSAND_NODES
from .timing import Row, medians, shown

_ENTRY = "  gpu{0:05}: {{cpus: 128, gpus: 8, labels: {{zone: a, rack: r{0:05}}}}}\n"


def starting() -> Iterator[Row]:
    """Without Kubernetes, whose start would hide the difference."""
    jobs = [{"node": f"gpu{number:05}", "cpus": 64, "time_limit": "4h"} for number in range(1, 10_000, 2)]

    def start(fleet: dict[str, object]) -> None:
        with Sandbox(fleet, speed=None, kubernetes=False):
            pass

    busy, idle = medians(lambda: start(TEN_THOUSAND_NODES | {"jobs": jobs}), lambda: start(TEN_THOUSAND_NODES))
    yield (
        "Starting a sandbox of 10,000 nodes with 5,000 jobs",
        shown(busy),
        f"no jobs: {shown(idle)}",
        f"{busy / idle:.2f} x",
    )

    nodes = SMALL // len(_ENTRY.format(0)) - 1
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "fleet.yaml")).write_text("nodes:\n" + "".join(map(_ENTRY.format, range(nodes))))
        (reading,) = medians(lambda: load_fleet(path), rounds=3)
    yield f"Reading a fleet file of {SMALL // MIB} MiB, with {nodes:,} entries", shown(reading), "", ""
