"""A new automatic reason on the real providers: its node is wiped, and `fleet` shows it."""

import pytest

from plan.test_reasons import POOL, is_labelled_to_retire
from pulumi_spur._cli import fleet_text
from pulumi_spur.hostlist import fold
from pulumi_spur_provider.plan.choice import reasons
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.resources.observing import observe
from pulumi_spur_provider.run.session import Session
from support.codes import by_code
from support.engine import wiped
from support.stack import Stack

FLEET = {"partitions": {"svc": {"nodes": "s[1-2]"}, "work": {"nodes": "w[1-3]"}}, "nodes": {"s[1-2]": {}, "w[1-3]": {}}}


@pytest.fixture
def site(stepped, monkeypatch):
    monkeypatch.setattr(reasons, "REASONS", (*reasons.REASONS, is_labelled_to_retire))
    return stepped(FLEET)


def lend(site):
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": POOL})
    stack.up(preview=False)
    site.operator.relabel("w1", {"retire": "yes"})
    return stack


def steps(stack):
    return {(fold(each.nodes), each.action, each.reason, each.cause) for each in stack.claim("p").effects.changes}


def test_the_node_is_replaced_and_max_nodes_does_not_count_it(site):
    stack = lend(site)
    assert stack.up().notes["node-due"] == "w1"
    assert steps(stack) == {("w1", "wipe", "retired", "automatic"), ("w3", "enrol", "under its size", "automatic")}
    assert wiped(site) == {"w1"}
    assert stack.up().changed == []


def test_fleet_shows_it_and_checks_it(site):
    lend(site)
    session = Session({}.get, site.environment)
    found = holdings.list_holdings(observe(session.source(preview=True), "", None))
    assert "due       w1: retired" in fleet_text.render(found, None, None)
    assert by_code(problems.find(found, 1800).errors) == {"loan-overdue": "w1"}
    session.close()
