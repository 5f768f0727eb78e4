"""A move wipes nothing, and a rename is no accident: promises 6 and 7."""

import pytest

from plan.test_moves import MOVES, on, sized, tainted
from pulumi_spur.hostlist import fold
from support import kube
from support.engine import changes, wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {
    "partitions": {"svc": {"nodes": "svc[1-2]"}, "gpu": {"nodes": "g[1-4]"}, "cpu": {"nodes": "c[1-2]"}},
    "nodes": {"svc[1-2]": {}, "g[1-4]": {"gpus": 8, "labels": {"class": "gpu"}}, "c[1-2]": {}},
}
SCOPE = {"nodes": "svc[1-2]"}


# One row of the planner's table for each way in which a node is handed over.
@pytest.mark.parametrize("move", ["a swap", "a deleted pool to the scope", "a labelled worker from the scope"])
def test_a_move_changes_only_labels_and_taints(plain, move):
    scope, pools, new_scope, new_pools, members = MOVES[move]
    site = plain(FLEET)
    stack = Stack(site, SCOPE | scope, tainted(pools))
    stack.up(preview=False)
    site.calls.clear()
    stack.cluster, stack.pools = SCOPE | new_scope, tainted(new_pools)
    assert "to be wiped" not in stack.up().text  # the summary of the steps, which has no code
    assert (changes(site), wiped(site)) == ([], set())
    assert [fold(stack.members(name)) for name in new_pools] == members.split()
    pool_of = {node: name for name in new_pools for node in stack.members(name)}
    for node in kube.node_names(site):
        pool = pool_of.get(node)
        assert (kube.labels(site, node).get("pulumi-spur/pool"), kube.taints(site, node)) == (pool, {pool} - {None})
        assert kube.owners(site)[node] == ("platform", "main" if node in stack.members("main") else pool)
    assert not (again := stack.preview()).changed, again.text


@pytest.fixture
def two_pools(plain):
    """Their next update moves g2 from p to q."""
    stack = Stack(plain(FLEET), SCOPE, {"p": on("g[1-2]"), "q": on("g3")})
    stack.up(preview=False)
    stack.pools = {"p": on("g1"), "q": on("g[2-3]")}
    return stack.sandbox, stack


@pytest.mark.parametrize("taker_first", [False, True])
def test_a_node_waits_for_a_taker_that_is_not_targeted(two_pools, taker_first):
    site, stack = two_pools
    stack.pools = dict(reversed(stack.pools.items())) if taker_first else stack.pools
    for _ in range(2):
        stack.up(targets=lambda key: key[1] == "p")
    assert (wiped(site), kube.owners(site)["g2"]) == (set(), ("platform", "p"))
    stack.up()
    assert (wiped(site), kube.owners(site)["g2"]) == (set(), ("platform", "q"))


def test_a_deleted_pool_is_not_wiped_while_its_taker_is_left_out(two_pools):
    site, stack = two_pools
    stack.pools = {"q": on("g[1-3]")}
    with pytest.raises(ApplyFailed, match="Leave out --target"):
        stack.up(targets=lambda key: key[1] != "q")
    stack.up()
    assert (wiped(site), len(stack.members("q"))) == (set(), 3)


@pytest.mark.parametrize("asks", [True, False])
def test_a_pool_whose_input_is_unknown_takes_a_node_or_lets_it_go_in_one_update(two_pools, asks):
    site, stack = two_pools
    stack.pools["q"] = on("g[2-3]" if asks else "g3", unknown=["nodes"])
    assert ('g2 has moved to pool "q", and is not wiped' in stack.up().text) == asks
    assert (wiped(site), "g2" in stack.members("q")) == (set() if asks else {"g2"}, asks)
    assert not stack.preview().changed


def test_a_node_waits_for_a_pool_whose_input_is_unknown_and_that_is_not_targeted(two_pools):
    site, stack = two_pools
    stack.pools["q"] = on("g[2-3]", unknown=["nodes"])
    assert "g2 is leaving: pool q may want it" in stack.up(targets=lambda key: key[1] == "p").text
    stack.up()
    assert (wiped(site), kube.owners(site)["g2"]) == (set(), ("platform", "q"))


def test_a_move_passes_the_givers_checks(two_pools):
    site, stack = two_pools
    kube.pod(site, "web-1", "g2", {"app": "web"})
    kube.budget(site, "web", {"app": "web"})
    stack.preview()
    stack.pools["q"]["taints"] = "q:NoExecute"
    with refused("disruption-budget", "g2"):
        stack.preview()
    stack.pools["p"]["removal"] = {"ignore_disruption_budgets": True}
    stack.up()


def test_the_pods_that_no_longer_belong_are_named(two_pools):
    site, stack = two_pools
    kube.pod(site, "pinned", "g2", nodeSelector={"pulumi-spur/pool": "p"})
    kube.pod(site, "anywhere", "g2")
    preview = stack.preview()
    text = preview.text
    assert preview.warnings["pods-displaced"] == "g2"
    assert "default/pinned" in text
    assert "anywhere" not in text
    assert ("p: - g2 (to pool q, not wiped)" in text, "q: + g2 (from pool p)" in text) == (True, True)


def test_a_rename_is_known_although_the_stack_is_renamed(plain):
    site, inputs = plain(FLEET, generation="v0.9"), {"selector": {"class": "gpu"}, "size": 1}
    Stack(site, SCOPE).up(preview=False)
    stack = Stack(site, None, {"p": inputs}, name="team")
    stack.up(preview=False)
    stack.name, stack.pools = "renamed", {"q": inputs}
    with refused("rename-without-alias", "g1"):
        stack.preview()
    stack.pools = {"q": inputs | {"adopt": True}}
    for _ in range(2):
        stack.up()
    assert (stack.members("q"), wiped(site)) == ({"g1": "member"}, set())


def test_a_pool_that_is_declared_in_an_apply_can_take_a_node_and_is_not_renamed_by_accident(plain):
    site = plain(FLEET)
    stack = Stack(site, SCOPE, {"p": on("g[1-2]"), "q": on("g3", late=True)})
    stack.up(preview=False)
    stack.pools = {"p": on("g1"), "q": on("g[2-3]", late=True)}
    stack.up(preview=False)
    assert (wiped(site), kube.owners(site)["g2"]) == (set(), ("platform", "q"))
    stack.pools = {"p": on("g1"), "r": sized(2, late=True)}
    with refused("rename-without-alias", "g[2-3]"):
        stack.preview()


def test_a_stack_with_several_pools_in_anothers_cluster_is_destroyed(plain):
    site = plain(FLEET)
    Stack(site, SCOPE).up(preview=False)
    team = Stack(site, None, {"p": sized(1), "q": sized(1), "r": sized(1, late=True)}, name="team")
    team.up(preview=False)
    team.destroy()
    assert wiped(site) == {"g1", "g2", "g3"}


def test_two_pools_that_were_declared_late_do_not_keep_each_other_from_being_deleted(plain):
    site = plain(FLEET)
    stack = Stack(site, SCOPE, {"p": on("g1", late=True), "q": on("g2", late=True)})
    stack.up(preview=False)
    stack.pools, site.environment["SPUR_ALLOW_WIPE"] = {}, "g[1-2]"
    stack.up()
    assert (wiped(site), kube.owners(site).keys()) == ({"g1", "g2"}, {"svc1", "svc2"})


def test_a_node_that_is_wanted_back_is_not_wiped_for_a_takers_stored_plan(plain):
    site, every = plain(FLEET), sized(None)
    stack = Stack(site, SCOPE, {"p": every})
    stack.up(preview=False)
    before = stack.members("p")
    stack.pools = {"p": every | {"exclude": "g2"}, "q": on("g2")}
    stack.up(targets=lambda key: key[0] == "pool")
    stack.pools = {"q": on("c1"), "p": every}
    with refused("node-unavailable", "g2"):
        stack.up(targets=lambda key: key[1] == "p")
    stack.up()
    assert (wiped(site), stack.members("p")) == (set(), before)


def test_a_pool_that_a_refused_destroy_took_out_of_the_state_is_found_under_an_alias(plain):
    site = plain(FLEET)
    stack = Stack(site, SCOPE, {"p": sized(1)})
    stack.up(preview=False)
    del stack.state["pool", "p"], stack.state["pool-membership", "p"]
    stack.pools = {"q": sized(1, aliases=["p"])}
    stack.up()
    assert (list(stack.members("q")), kube.owners(site)["g1"]) == (["g1"], ("platform", "q"))
    assert not stack.preview().changed


def test_a_deletion_that_failed_asks_a_pool_with_unknown_inputs_again(plain):
    site = plain(FLEET)
    stack = Stack(site, SCOPE, {"p": on("g[1-2]")})
    stack.up(preview=False)
    stack.pools = {"q": on("c1", unknown=["nodes"])}
    site.on_wipe = lambda name: kube.volume(site, "data", "g2")
    with pytest.raises(ApplyFailed, match="cannot remove g2"):
        stack.up()
    site.on_wipe = lambda name: None
    kube.delete_volume(site, "data")
    stack.pools = {"q": on("c1,g2", unknown=["nodes"])}
    site.environment["SPUR_ALLOW_WIPE"] = "g2"
    with pytest.raises(ApplyFailed, match="pool q may want g2"):
        stack.up(targets=lambda key: key != ("pool-membership", "q"))
    stack.up()
    assert (wiped(site), kube.owners(site)["g2"]) == ({"g1"}, ("platform", "q"))


def test_a_pool_does_not_pass_for_another_whose_resource_has_the_same_name(plain):
    site = plain(FLEET)
    stack = Stack(site, SCOPE, {"red": on("g1", resource="pool")})
    stack.up(preview=False)
    kube.volume(site, "data", "g1")
    stack.pools = {"blue": on("c1", resource="pool", removal={"allow_volume_loss": True})}
    with refused("local-volume", "g1") as refusal:
        stack.preview()
    assert [error.subject for error in refusal.value.report.errors] == ['deleted pool "red"']


def test_a_pool_that_has_left_the_state_can_be_put_back_and_retained(plain):
    site, pool = plain(FLEET), on("g[1-2]", removal={"max_nodes": 1})
    stack = Stack(site, SCOPE, {"p": pool})
    stack.up(preview=False)
    del stack.state["pool", "p"], stack.state["pool-membership", "p"], stack.pools["p"]
    with refused("too-many-nodes", "g[1-2]") as refusal:
        stack.preview()
    assert "retain_on_delete=True" in str(refusal.value)
    for pools in ({"p": pool | {"retained": True}}, {}, {}):
        stack.pools = pools
        stack.up()
    assert wiped(site) == set()
