"""Which edits a full owner record refuses."""

import pytest

from pulumi_spur_provider.plan.ownership.record_size import MOST_BYTES
from support.edits import LendingSite, PureStack
from support.stack import refused

POOL = {"partition": "gpu", "size": 3, "until": "2027-03-01T18:00Z"}


def fill(site):
    """Add another stack's pool, whose inputs alone reach the limit."""
    PureStack(site, "acme/team/prod", {"theirs": {"partition": "gpu", "size": 0}}).up()
    holders = site.record.details.holders
    theirs = holders["theirs"].model_copy(update={"inputs": holders["theirs"].inputs | {"reason": "x" * MOST_BYTES}})
    site.record = site.record.with_details(holders=holders | {"theirs": theirs})


@pytest.mark.parametrize(
    "pools", [{"p": POOL | {"size": 4}}, {"p": POOL, "q": POOL | {"size": 0}}, {"p": POOL | {"reason": "Longer"}}]
)
def test_what_adds_to_a_full_record_is_refused(pools):
    site = LendingSite()
    stack = site.platform
    stack.pools = {"p": POOL}
    stack.up()
    fill(site)
    assert stack.is_settled
    stack.pools = pools
    with refused("record-full"):
        stack.preview()
