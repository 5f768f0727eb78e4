"""`history` and `usage` on 13 months of 50 changes a day, beside `fleet`."""

import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from pulumi_spur_provider.kubernetes import history, record
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.plan.model.history import Entry, Party, oldest_kept
from pulumi_spur_provider.plan.syntax.times import DAY

from .stacks import new_project, still_site, up
from .timing import Row, medians, shown

_FLEET = {"nodes": {"svc[1-3]": {}, "gpu[001-300]": {"cpus": 128, "gpus": 8}}}
_PROGRAM = """
import pulumi_spur as spur
spur.NodePool("p", cluster=spur.ScopedK0sCluster("platform", nodes="svc[1-3]"), nodes="gpu[201-250]")
"""
_A_DAY = 50


def answering() -> Iterator[Row]:
    with still_site(_FLEET) as (site, root):
        assert site.kubernetes
        api, project = site.kubernetes.api, new_project(site, root, "ours", _PROGRAM)
        up(site, project)
        before = _size_of_the_record(api)
        entries = fill(api, int(time.time()))
        commands = (
            ["history"],
            ["history", "--format=csv"],
            ["history", "--nodes=gpu017", "--since=last Tuesday"],
            ["usage", "--since=March", f"--picture={root}/usage.svg"],
        )
        run = partial(subprocess.run, env=project.environment, capture_output=True, check=True)
        fleet, *ours = medians(*(partial(run, ["pulumi-spur", *each]) for each in (["fleet"], *commands)))
        for command, seconds in zip(commands, ours, strict=True):
            words = " ".join(command).replace(f"{root}/", "")
            yield (
                f"`{words}`, {entries:,} entries",
                shown(seconds),
                f"`fleet`: {shown(fleet)}",
                f"{seconds - fleet:+.2f} s",
            )
        yield "The owner record after them", f"{_size_of_the_record(api):,} bytes", f"before: {before:,}", ""


def fill(api: Api, now: int) -> int:
    """Write made-up entries beside the record, a few days' at a time, and move them out as an update does."""
    start, gap = oldest_kept(now), DAY // _A_DAY
    entries = [_entry(number, when, when - 101 * gap) for number, when in enumerate(range(start, now - DAY, gap))]
    for first in range(0, len(entries), 1000):
        recent = history.recent_in(api.get(record.PATH))
        assert recent
        text = recent.with_entries(entries[first : first + 1000], room=900_000).dump_shortest()
        api.patch(record.PATH, {"data": {history.RECENT_KEY: text}})
        history.move_out(api)
    return len(entries)


def _entry(number: int, when: int, since: int) -> Entry:
    """Return an entry of a site where 101 nodes are lent and returned in turn, by ten pools of five stacks."""
    lap, node = divmod(number, 101)
    pool = (lap // 2 * 7 + node) % 10
    party = Party(stack=f"acme/team-{pool // 2}/prod", pool=f"pool-{pool}", reason="nightly evaluation runs")
    facts = {"action": "lend", "why": "demand", "taker": party}
    if lap % 2:
        facts = {"action": "return", "why": "spare", "giver": party.model_copy(update={"since": since})}
    return Entry(
        id=f"{hash(str(number)) % 2**64:016x}", time=when, nodes=f"gpu{node + 1:03}", gpus=8, cause="automatic", **facts
    )


def _size_of_the_record(api: Api) -> int:
    return len(json.dumps(api.request("GET", record.PATH)["data"]))
