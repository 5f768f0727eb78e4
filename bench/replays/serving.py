"""Two weeks of requests to a language model, on a pool that follows them and on one that does not."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tests.support.plans import machines

from ..timing import Row
from . import picture
from .replay import DAY, GPUS, ROUND_SECONDS, Replay, read_trace

TWO_WEEKS = 14 * DAY
FLEET = machines("gpu[01-96]", "gpu", 128, gpus=GPUS)
AUTOSCALED: dict[str, Any] = {"size": 0, "autoscale": {"max": 16}}
FIXED: dict[str, Any] = {"size": 16}

_PICTURE = Path(__file__).parents[2] / "docs/pictures/autoscale.svg"


def serve(site: Replay, end: int = TWO_WEEKS, first_round: int = 0) -> Replay:
    """Play the demand on this site, and return it. A fixed pool has no rounds."""
    for row in read_trace("serving-demand.csv"):
        site.at(int(row["seconds"]), partial(site.scale, int(row["nodes"]), gpus=GPUS))
    if site.pools["p"].get("autoscale"):
        site.play(end, first_round=first_round)
    site.pass_time_until(end)
    assert not site.evicted, "autoscale never evicts"
    return site


def in_words(site: Replay) -> str:
    return f"{site.mean_nodes:.2f} nodes, {site.unserved_share:.2%} unserved, {site.wipes_a_day:.1f} wipes a day"


def demand() -> Iterator[Row]:
    ours = serve(Replay(FLEET, **AUTOSCALED))
    _PICTURE.write_text(picture.first_week(ours))
    fixed = serve(Replay(FLEET, **FIXED))
    share = f"{ours.mean_nodes / fixed.mean_nodes:.0%} of the nodes"
    yield "Serving for 14 days, with `max` 16", in_words(ours), f"a fixed pool of 16: {in_words(fixed)}", share

    hasty = serve(Replay(FLEET, size=0, autoscale={"max": 16, "hold": "10m"}))
    share = f"{ours.wipes_a_day / hasty.wipes_a_day:.0%} of the wipes"
    yield "The same", in_words(ours), f"a `hold` of 10 minutes: {in_words(hasty)}", share

    late = serve(Replay(FLEET, **AUTOSCALED), first_round=ROUND_SECONDS // 2)
    yield "The same, with each round 150 s later", in_words(late), "", ""
