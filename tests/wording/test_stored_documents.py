"""What a user is told about a stored document that cannot be read."""

import json

import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import PoolClaim
from pulumi_spur_provider.run.snapshot import Snapshot
from support import wording
from support.record import FakeRecordApi

CLAIM = {"format": 3, "resource": "p", "stack": "dev", "spec": {"name": "p"}}


def state(data):
    return lambda: stored.load(PoolClaim, json.dumps(data), "its state")


def limits(details):
    return lambda: record.read(FakeRecordApi({"data": {record.DETAILS_KEY: json.dumps(details)}})).limits


def test_wording():
    readers = {
        "State of a later release": state(CLAIM | {"format": 99}),
        "State with no format": state({}),
        "State whose format is text": state(CLAIM | {"format": "3"}),
        "An empty snapshot": lambda: stored.load(Snapshot, "\n", "the snapshot site.json"),
        "State with a value of the wrong type": state(CLAIM | {"spec": {"name": "p", "nodes": 4}}),
        "An owner record of a later release": limits({"format": 2}),
        "A damaged owner record": limits({"format": 1, "removing": []}),
        "A limit of a later release": limits({"format": 1, "limits": {"power": "10kW"}}),
    }
    examples = {}
    for title, read in readers.items():
        with pytest.raises(SpurError) as caught:
            read()
        examples[title] = str(caught.value)
    wording.check("stored_documents", examples)
