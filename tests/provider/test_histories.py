"""What the simulation has turned up, each as its shortest history."""

import pytest

from pulumi_spur_provider.converge import pool_deletion, teardown
from pulumi_spur_provider.kubernetes import nodes
from support import kube
from support.stack import ApplyFailed, Stack

FLEET = {"nodes": {"s[1-2]": {}, "w[1-2]": {}}}
POOLS = {"p": {"nodes": "w[1-2]"}}


def wiping_calls(site):
    return {method for method, _ in site.calls} & {"ClusterRemoveNodes", "ClusterDown"}


@pytest.mark.parametrize(
    ("destroy", "module", "last_step"),
    [(False, nodes, "note_reset"), (True, teardown.closing, "close_all")],
)
def test_a_cancel_between_the_permit_and_the_wipe(stepped, monkeypatch, destroy, module, last_step):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w[1-2]"}})
    stack.up(preview=False)
    real = getattr(module, last_step)
    stack.pools = {"p": {"nodes": "w1"}}
    with monkeypatch.context() as patch:
        patch.setattr(module, last_step, lambda *arguments: (real(*arguments), stack.cancel())[0])
        with pytest.raises(ApplyFailed, match="cancelled"):
            stack.destroy() if destroy else stack.up(preview=False)
    assert not wiping_calls(site)


def overtaken(stack, monkeypatch, before, pools):
    """Have an update with these pools run whole, just before the stack's next run first calls that function."""
    module, name = before
    real = getattr(module, name)

    def call(*arguments):
        monkeypatch.setattr(module, name, real)
        later = Stack(stack.sandbox, stack.cluster, pools)
        later.state, later.pending_deletes = dict(stack.state), list(stack.pending_deletes)
        later.up()
        return real(*arguments)

    monkeypatch.setattr(module, name, call)


@pytest.mark.parametrize("before", [(pool_deletion, "check_ahead"), (pool_deletion, "delete")], ids=lambda at: at[1])
def test_a_deletion_stops_once_a_later_update_has_put_the_pool_back(stepped, monkeypatch, before):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, POOLS)
    stack.up(preview=False)
    stack.pools = {}
    overtaken(stack, monkeypatch, before, POOLS)
    with pytest.raises(ApplyFailed, match="a later update has taken over"):
        stack.up()
    assert not wiping_calls(site)
    assert kube.owners(site)["w1"] == ("platform", "p")


def test_a_destroy_stops_once_a_later_update_has_run(stepped, monkeypatch):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, POOLS)
    stack.up(preview=False)
    overtaken(stack, monkeypatch, (teardown, "delete"), POOLS)
    with pytest.raises(ApplyFailed, match="a later update has taken over"):
        stack.destroy()
    assert not wiping_calls(site)


def test_a_pool_that_moves_into_an_apply_takes_one_update(stepped):
    stack = Stack(stepped(FLEET), {"nodes": "s[1-2]"}, POOLS)
    stack.up(preview=False)
    stack.pools = {"p": POOLS["p"] | {"late": True}}
    stack.up()
    assert not stack.preview().changed
