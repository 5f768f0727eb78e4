"""Which nodes move with no wipe, and which new pool is taken for a rename: promises 6 and 7."""

import pytest

from pulumi_spur_provider.plan.membership import deletions, steps
from pulumi_spur_provider.plan.model.constraints import equal_to
from pulumi_spur_provider.plan.model.pods import Budget
from support.edits import SCOPE, EditedSite, alike
from support.rounds import CLUSTER

NODES = alike("g[1-4]", "gpu", {"mi300x": 8}, **{"class": "gpu"}) | alike("c[1-2]", "cpu")
GPUS = {"partition": "gpu"}


def on(nodes, **rest):
    return {"nodes": nodes} | rest


def sized(size, **rest):
    return GPUS | {"size": size} | rest


# The scope's additions and the pools, before and after, and what each pool has in the end.
MOVES = {
    "to a later pool": ({}, {"p": on("g[1-2]"), "q": on("g3")}, {}, {"p": on("g1"), "q": on("g[2-3]")}, "g1 g[2-3]"),
    "to an earlier pool": ({}, {"q": on("g3"), "p": on("g[1-2]")}, {}, {"q": on("g[2-3]"), "p": on("g1")}, "g[2-3] g1"),
    "a swap": ({}, {"p": on("g1"), "q": on("g2")}, {}, {"p": on("g2"), "q": on("g1")}, "g2 g1"),
    "a split": ({}, {"p": GPUS}, {}, {"p": GPUS | {"exclude": "g4"}, "q": on("g4")}, "g[1-3] g4"),
    "a split in two new": ({}, {"p": on("g[1-2]")}, {}, {"a": on("g1"), "b": on("g2")}, "g1 g2"),
    "a split by size": ({}, {"p": sized(2)}, {}, {"a": sized(1, adopt=True), "b": sized(1, adopt=True)}, "g1 g2"),
    "a merge": ({}, {"p": on("g1"), "q": on("g2")}, {}, {"p": on("g[1-2]")}, "g[1-2]"),
    "a merge in a new": ({}, {"p": on("g1"), "q": on("g2")}, {}, {"r": on("g[1-2]")}, "g[1-2]"),
    "no other to take": ({}, {"p": sized(3), "q": sized(1)}, {}, {"p": sized(1), "q": sized(3)}, "g1 g[2-4]"),
    "the same, earlier": ({}, {"p": sized(1), "q": sized(3)}, {}, {"p": sized(3), "q": sized(1)}, "g[1,3-4] g2"),
    "by a selection": ({}, {"p": GPUS, "q": on("c1")}, {}, {"p": sized(2), "q": on("c1") | GPUS}, "g[1-2] c1,g[3-4]"),
    "to the scope": ({}, {"p": on("g[1-2]")}, on("svc[1-2],g2"), {"p": on("g1")}, "g1"),
    "a deleted pool to the scope": ({}, {"p": GPUS}, GPUS, {}, ""),
    "from the scope": (GPUS, {"q": on("c1")}, {}, {"q": on("c1") | GPUS}, "c1,g[1-4]"),
    "a labelled worker from the scope": (on("svc[1-2],g1"), {"p": on("g1")}, {}, {"p": on("g1")}, "g1"),
    "a labelled worker": (
        {},
        {"q": on("g1"), "p": on("svc2,g2")},
        {},
        {"q": on("g1,svc2"), "p": on("g2")},
        "g1,svc2 g2",
    ),
}


def tainted(pools):
    return {name: inputs | {"taints": f"{name}:NoSchedule"} for name, inputs in pools.items()}


@pytest.mark.parametrize(("scope", "pools", "new_scope", "new_pools", "members"), MOVES.values(), ids=MOVES)
def test_a_move_changes_only_labels_and_taints(scope, pools, new_scope, new_pools, members):
    site = EditedSite(NODES, tainted(pools), scope)
    site.cluster, site.pools = SCOPE | new_scope, tainted(new_pools)
    run = site.up()
    for claim in run.claims.values():
        assert "to be wiped" not in str([steps.summary(claim), deletions.summary(claim.effects.deletions)])
    assert (run.added, site.drained, site.wiped) == ("", "", set())
    assert [site.members(name) for name in new_pools] == members.split()
    pool_of = {node: name for name in new_pools for node in site.states(name)}
    for name, node in site.objects.items():
        pool = pool_of.get(name)
        assert (node.labels.get("pulumi-spur/pool"), {taint.key for taint in node.taints}) == (pool, {pool} - {None})
        assert site.record.owners[name] == (CLUSTER if name in site.states(CLUSTER) else pool)
    assert site.is_settled


def test_sized_pools_with_nodes_to_spare_do_not_move():
    site = EditedSite(NODES, {"p": sized(2), "q": sized(1)})
    site.pools = {"p": sized(1), "q": sized(2)}
    site.up()
    assert (site.wiped, site.members("q")) == ({"g2"}, "g[3-4]")


@pytest.mark.parametrize(
    ("obstacle", "waiver"),
    [
        ("local-volume", {"allow_volume_loss": True}),
        ("disruption-budget", {"ignore_disruption_budgets": True}),
        ("too-many-nodes", {}),
    ],
)
def test_a_move_passes_the_givers_checks(obstacle, waiver):
    site = EditedSite(NODES, {"p": on("g[1-2]"), "q": on("g3")})
    site.pools = {"p": on("g1"), "q": on("g[2-3]")}
    site.add_pod("web-1", "g2", labels={"app": "web"})
    site.budgets = (Budget("default", "web", equal_to({"app": "web"}), allowed=0),)
    site.preview()
    if obstacle == "local-volume":
        site.add_volume("g2")
    site.pools["q"]["taints"] = "q:NoExecute" if obstacle == "disruption-budget" else None
    site.pools["p"]["removal"] = {"max_nodes": 0} if obstacle == "too-many-nodes" else None
    assert site.refusal().errors[obstacle] == "g2"
    site.pools["p"]["removal"] = waiver
    site.up()
    assert (site.members("q"), site.wiped) == ("g[2-3]", set())


@pytest.mark.parametrize("mishap", ["rebooting", "rebooting, and not Ready", "relabelled", "the stack is renamed"])
@pytest.mark.parametrize("owns_cluster", [True, False])
def test_a_rename_is_known_although(mishap, owns_cluster):
    site, inputs = EditedSite(NODES), {"selector": {"class": "gpu"}, "size": 1}
    if not owns_cluster:
        site.switch_stacks()
    site.pools = {"p": inputs}
    site.up()
    if mishap.startswith("rebooting"):
        site.forget("g1", is_noticed=mishap != "rebooting")
    elif mishap == "relabelled":
        site.relabel("g1", **{"class": "lent"})
    else:
        site.stack = "acme/renamed/prod"
    site.pools = {"q": inputs}
    assert site.refusal().errors["rename-without-alias"] == "g1"
    site.pools = {"q": inputs | {"adopt": True}}
    site.up()
    site.boot("g1")
    site.up()
    assert (site.states("q"), site.wiped) == ({"g1": "member"}, set())


@pytest.mark.parametrize(
    ("successor", "code", "nodes"),
    [
        (on("g[1-2]"), "rename-without-alias", "g[1-2]"),
        (sized(1), "rename-without-alias", "g[1-2]"),
        (on("c1", name="p"), "rename-without-alias", "g[1-2]"),
        (on("g1", adopt=True), "rename-drops-nodes", "g2"),
    ],
)
def test_a_new_pool_that_resembles_a_deleted_one(successor, code, nodes):
    site = EditedSite(NODES, {"p": on("g[1-2]")})
    site.pools = {"q": successor}
    assert site.refusal().errors[code] == nodes


def test_a_pool_that_requires_other_gpus_is_no_rename():
    nodes = NODES | alike("g[1-2]", "gpu", {"mi300x": 8}) | alike("g[3-4]", "gpu", {"mi250": 8})
    site = EditedSite(nodes, {"new": sized(1, requires={"gpu_type": "mi300x"})})
    site.pools = {"old": sized(1, requires={"gpu_type": "mi250"})}
    site.up()
    assert (site.wiped, list(site.states("old"))) == ({"g1"}, ["g3"])
