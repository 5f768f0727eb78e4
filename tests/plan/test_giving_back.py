"""Which nodes a pool that shrinks gives back, and what refuses that, over several updates."""

import pytest

from pulumi_spur_provider.kubernetes import decode
from pulumi_spur_provider.plan.membership import steps
from support.edits import LendingSite
from support.stack import refused

LOCAL = {"local": {"path": "/data"}}
CSI = {"csi": {"driver": "disks.example", "volumeHandle": "1"}}


def sized(size, **rest):
    return {"partition": "gpu", "size": size} | rest


def up(size=2, **inputs):
    site = LendingSite()
    site.platform.pools = {"p": sized(size, **inputs)}
    site.platform.up()
    return site, site.platform


def volume_on_shelf(key, source):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": ["shelf-7"]}]}
    spec = {
        "claimRef": {"namespace": "default", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return decode.volume({"metadata": {"name": "pv-data"}, "spec": spec | source})


@pytest.mark.parametrize(
    ("key", "on", "source", "tied"),
    [
        ("openebs.io/nodeid", ["g2"], LOCAL, True),
        ("shelf", ["g1", "g2"], LOCAL, True),
        ("shelf", ["g1"], LOCAL, False),
        ("shelf", ["g2"], CSI, True),
        ("shelf", ["g1", "g2"], CSI, False),
        ("topology.kubernetes.io/zone", ["g2"], CSI, False),
    ],
)
def test_a_volumes_affinity_is_evaluated_against_the_nodes(key, on, source, tied):
    site, stack = up()
    for name in on:
        site.change(name, labels=site.objects[name].labels | {key: "shelf-7"})
    site.volumes.append(volume_on_shelf(key, source))
    stack.pools["p"] = sized(1)
    if tied:
        with refused("local-volume", "g2"):
            stack.preview()
    else:
        assert "- g2 (to be wiped)" in steps.summary(stack.preview().claims["p"])


def test_like_problems_are_one_entry():
    site, stack = up(3)
    for name in ("g1", "g3"):
        site.add_volume(name)
    stack.pools["p"] = sized(0)
    with refused("local-volume", "g[1,3]") as refusal:
        stack.preview()
    (line,) = str(refusal.value).strip().splitlines()
    assert all(claim in line for claim in ("default/data-g1", "default/data-g3"))


@pytest.mark.parametrize("share", ["0.00001%", "25%"])
def test_a_positive_share_allows_one_node(share):
    site, stack = up(3, removal={"max_nodes": share})
    stack.pools["p"]["size"] = 1
    with refused("too-many-nodes", "g[2-3]") as refusal:
        stack.preview()
    assert all(fact in str(refusal.value) for fact in ("2 of 3", share))
    stack.pools["p"]["size"] = 2
    stack.up()
    assert site.wiped == {"g3"}


@pytest.mark.parametrize(("size", "members", "gone"), [(5, 5, set()), (3, 3, {"g4", "g5"})])
def test_an_older_state_takes_back_what_the_record_gives_it(size, members, gone):
    site, stack = up(3)
    exported = stack.claims
    stack.pools["p"] = sized(5)
    stack.up()
    stack.claims, stack.pools["p"] = exported, sized(size)
    stack.up()
    assert (len(stack.members("p")), len(site.enrolled), site.wiped) == (members, members + 2, gone)
    assert stack.is_settled
