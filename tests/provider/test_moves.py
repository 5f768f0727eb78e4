"""Moving nodes between a stack's resources works, or is refused in preview: promises 6 and 7."""

import pytest

from support.engine import wiped
from support.stack import PlanRefused, Stack

SCOPE = {"nodes": "svc[1-2]"}
GPUS = {"partition": "gpu"}
CPU = {"nodes": "cpu01"}


def but(names):
    return GPUS | {"exclude": names}


@pytest.mark.parametrize(
    ("before", "after", "move"),
    [
        (({}, {"p": GPUS}), (GPUS, {}), 'gpu[01-09] cannot move from the deleted pool "p" to cluster "main"'),
        (({}, {"p": GPUS}), (GPUS, {"p": but("gpu01")}), 'gpu01 cannot move from pool "p" to cluster "main"'),
        ((GPUS, {"q": CPU}), ({}, {"q": CPU | GPUS}), 'gpu[01-09] cannot move from cluster "main" to pool "q"'),
        (({}, {"p": GPUS}), ({}, {"p": but("gpu01"), "q": GPUS | CPU}), 'gpu01 cannot move from pool "p" to pool "q"'),
        (({}, {"q": CPU, "p": GPUS}), ({}, {"q": CPU | GPUS, "p": but("gpu01")}), 'gpu01 cannot move from pool "p" to'),
        (({}, {"p": GPUS, "q": CPU}), ({}, {"q": CPU | GPUS | {"adopt": True}}), 'from the deleted pool "p" to pool'),
    ],
)
def test_a_move_in_one_update_is_refused(stepped, before, after, move):
    stack = Stack(stepped(), SCOPE | before[0], before[1])
    stack.up()
    stack.cluster, stack.pools = SCOPE | after[0], after[1]
    with pytest.raises(PlanRefused) as refusal:
        stack.preview()
    assert move in str(refusal.value)


def test_a_move_in_two_updates_works_and_selections_may_overlap(stepped):
    site = stepped()
    stack = Stack(site, SCOPE, {"q": CPU, "p": GPUS | {"size": 2}})
    stack.up()
    stack.pools["q"] = CPU | but("gpu[02,09]")
    stack.up()
    stack.pools["p"] = GPUS | {"size": 1}
    stack.up()
    stack.pools["q"] = CPU | but("gpu09")
    stack.up()
    assert (list(stack.members("p")), wiped(site)) == (["gpu01"], {"gpu02"})
    assert "gpu02" in stack.members("q")


@pytest.mark.parametrize("mishap", ["rebooting", "relabelled"])
def test_a_rename_is_known_although_no_member_matches(stepped, mishap):
    site, inputs = stepped(generation="august"), {"selector": {"class": "gpu"}, "size": 1}
    stack = Stack(site, SCOPE, {"p": inputs})
    stack.up()
    site.nodes["gpu01"].shut_down() if mishap == "rebooting" else site.operator.relabel("gpu01", {"class": "lent"})
    site.tick(4)
    stack.pools = {"q": inputs}
    with pytest.raises(PlanRefused, match='looks like a rename of pool "p"'):
        stack.preview()
    stack.pools = {"q": inputs | {"adopt": True}}
    stack.up()
    site.nodes["gpu01"].boot()
    site.tick(3)
    stack.up()
    assert (stack.members("q"), wiped(site)) == ({"gpu01": "member"}, set())


@pytest.mark.parametrize(
    "pools",
    [
        {"a": {"nodes": "gpu01", "adopt": True}, "b": {"nodes": "gpu02", "adopt": True}},
        {"p": {"nodes": "gpu[01-02]", "name": "old"}, "q": {"nodes": "gpu03", "name": "p", "adopt": True}},
        {"q": {"nodes": "gpu03", "name": "p", "adopt": True}, "p": {"nodes": "gpu[01-02]", "name": "old"}},
    ],
)
def test_two_pools_cannot_both_succeed_one(stepped, pools):
    stack = Stack(stepped(), SCOPE, {"p": {"nodes": "gpu[01-02]"}})
    stack.up()
    stack.pools = pools
    with pytest.raises(PlanRefused, match=r"would share gpu\[01-02\]"):
        stack.preview()
