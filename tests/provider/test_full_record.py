"""The owner record has a limit. Growth is refused at it, and giving back always works."""

import json

import pytest

from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.plan.ownership.record_size import MOST_BYTES
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {"partitions": {"svc": {"nodes": "s[1-2]"}, "work": {"nodes": "w[1-4]"}}, "nodes": {"s[1-2]": {}, "w[1-4]": {}}}
PATH = f"/api/v1/namespaces/kube-system/configmaps/{record.NAME}"
MOST_OF_A_CONFIG_MAP = 1024 * 1024
POOL = {"partition": "work", "size": 3, "until": "2027-03-01T18:00Z"}


def fill(site, size):
    """Add other stacks' pools, indented as release 0.2 writes them, until the ConfigMap has just so many bytes."""
    api = site.kubernetes.api
    documents = {key: json.loads(text) for key, text in api.get(PATH)["data"].items()}
    owners, details = documents[record.KEY]["holders"], documents[record.DETAILS_KEY]["holders"]

    def add(number, reason):
        name = f"pool{number}"
        owners[name] = {"kind": "pool", "name": name, "resource": name, "stack": f"acme/team{number}/prod"}
        details[name] = {"inputs": {"name": name, "partition": "work", "size": 0, "reason": reason}}

    def encoded():
        return {key: json.dumps(document, indent=1) for key, document in documents.items()}

    for number in range(100):
        add(number, "x" * 500)
    add(0, "x" * (500 + size - sum(map(len, encoded().values()))))
    api.patch(PATH, {"data": encoded()})


@pytest.fixture
def stack(stepped):
    site = stepped(FLEET)
    site.set_time("2027-03-01T09:00Z")
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": POOL})
    stack.up(preview=False)
    return stack


def test_growth_is_refused_and_a_loan_still_ends(stack):
    site = stack.sandbox
    fill(site, MOST_OF_A_CONFIG_MAP)
    stack.pools = {"p": POOL | {"size": 4}}
    with refused("record-full"):
        stack.preview()
    stack.pools = {"p": POOL | {"size": 2, "exclude": "w1"}}
    stack.up(preview=False)
    site.set_time("2027-03-01T19:00Z")
    stack.up(preview=False)
    assert wiped(site) == {"w1", "w2", "w3"}


def test_a_record_that_fills_after_the_plan_refuses_the_write(stack):
    stack.pools["p"] = POOL | {"size": 4}
    stack.on_claim = lambda key, *_: key[0] == "pool" and fill(stack.sandbox, MOST_BYTES)
    with pytest.raises(ApplyFailed, match="its limit is 900 KiB"):
        stack.up(preview=False)
    assert "w4" not in stack.sandbox.operator.members()
