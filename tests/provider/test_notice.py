"""What only a real API server shows of `notice` and `grace`. tests/plan has their decisions."""

from unittest.mock import patch

import pytest

from provider.test_unattended import reconciled
from pulumi_spur_provider.kubernetes import events
from support import kube, roles
from support.engine import wiped
from support.stack import Stack

FLEET = {"partitions": {"all": {"nodes": "s[1-2],w[1-2]"}}, "nodes": {"s[1-2]": {}, "w[1-2]": {}}}
EVENTS = "/api/v1/namespaces/default/events"


def at(time):
    return f"2027-03-01T{time}:00Z"


@pytest.fixture
def stack(plain):
    site = plain(FLEET)
    site.set_time(at("09:00"))
    pool = {"nodes": "w[1-2]", "until": at("18:00"), "removal": {"notice": "1h", "grace": "2h"}}
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": pool})
    stack.up(preview=False)
    kube.pod(site, "db", "w1", {"app": "db"})
    kube.budget(site, "db", {"app": "db"})
    return stack


def use_role(stack, role):
    stack.pools["p"]["kubeconfig"] = kube.with_role(stack.sandbox, role)
    stack.up(preview=False)


def round_at(time, stack):
    stack.sandbox.set_time(at(time))
    return reconciled(stack, preview=False)


def events_of_db(site):
    """Select as `kubectl describe pod` does."""
    uid = site.kubernetes.api.get(f"{kube.PODS}/db")["metadata"]["uid"]
    fields = f"involvedObject.name=db,involvedObject.namespace=default,involvedObject.uid={uid}"
    return list(site.kubernetes.api.list(EVENTS, fieldSelector=fields))


def due_back(site):
    return kube.node(site, "w1")["metadata"]["annotations"].get("pulumi-spur/due-back")


def test_a_loan_from_its_notice_to_the_end_of_its_grace(stack):
    site = stack.sandbox
    use_role(stack, kube.ROLE)
    assert (due_back(site), kube.is_cordoned(site, "w1"), events_of_db(site)) == (at("18:00"), False, [])

    with patch.object(events, "create", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        round_at("17:00", stack)
    round_at("17:01", stack)
    assert round_at("17:02", stack).changed == []
    (event,) = events_of_db(site)
    assert (kube.is_cordoned(site, "w1"), at("18:00") in event["message"]) == (True, True)

    site.kubernetes.api.request("DELETE", f"{EVENTS}/{event['metadata']['name']}")  # it expires
    assert stack.preview().changed == []
    renewal = round_at("17:30", stack)
    assert ("routine-step" in renewal.notes, "drift" in renewal.warnings) == (True, False)
    assert len(events_of_db(site)) == 1

    stack.pools["p"]["until"] = at("19:00")
    stack.up(preview=False)
    assert (due_back(site), kube.is_cordoned(site, "w1"), events_of_db(site)) == (at("19:00"), False, [])

    assert "drift" not in round_at("18:00", stack).warnings
    assert round_at("20:59", stack).warnings["node-leaving"] == "w1"
    assert (wiped(site), kube.is_cordoned(site, "w1"), len(events_of_db(site))) == ({"w2"}, True, 1)
    assert round_at("21:00", stack).warnings["grace-over"] == "w1"
    assert wiped(site) == {"w1", "w2"}


def test_a_role_that_may_neither_create_events_nor_delete_pods(stack):
    site = stack.sandbox
    use_role(stack, roles.without("create events", "delete pods"))
    assert "create, list and delete events" in round_at("17:00", stack).text
    assert (kube.is_cordoned(site, "w1"), round_at("17:05", stack).changed) == (True, [])
    assert round_at("23:00", stack).warnings["node-leaving"] == "w1"
    assert wiped(site) == {"w2"}


def test_a_deleted_pool_has_no_grace_and_leaves_no_annotation(stack):
    site = stack.sandbox
    round_at("18:00", stack)
    site.set_time(at("23:00"))
    del stack.pools["p"]
    with pytest.raises(Exception, match="disruption budget default/db"):
        stack.up(preview=False)
    site.nodes["w1"].shut_down()
    stack.up(preview=False)
    assert (wiped(site), due_back(site)) == ({"w2"}, None)
