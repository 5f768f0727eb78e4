"""Only the program removes a node: no flag of the engine does, and no state that has fallen behind."""

import copy
import json

import pytest

from pulumi_spur_provider.kubernetes import record
from support import kube
from support.engine import changes, wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {"nodes": {"s[1-3]": {}, "w[1-7]": {"labels": {"class": "w"}}}}
SCOPE = {"nodes": "s[1-2]"}
RECORD = f"/api/v1/namespaces/kube-system/configmaps/{record.NAME}"


def sized(size, **rest):
    return {"selector": {"class": "w"}, "size": size} | rest


@pytest.fixture
def up(plain):
    def up(size=2, cluster=SCOPE, **inputs):
        stack = Stack(plain(FLEET), dict(cluster), {"p": sized(size, **inputs)})
        stack.up(preview=False)
        stack.sandbox.calls.clear()
        return stack.sandbox, stack

    return up


@pytest.mark.parametrize("kind", ["pool", "pool-membership", "cluster-membership"])
@pytest.mark.parametrize("alone", [True, False], ids=["--target-replace", "--replace"])
def test_a_replacement_wipes_nothing(up, kind, alone):
    site, stack = up()
    key = (kind, "main" if kind.startswith("cluster") else "p")
    stack.up(replaces=[key], targets=lambda other: other == key or not alone)
    stack.up()
    assert (changes(site), list(stack.members("p"))) == ([], ["w1", "w2"])
    assert not stack.preview().changed


def test_a_removal_without_its_claim_does_not_carry_out_a_plan_that_the_program_has_left(up):
    site, stack = up(3)
    site.nodes["w3"].undrainable = True
    stack.pools["p"] = sized(2)
    with pytest.raises(ApplyFailed):
        stack.up()
    site.nodes["w3"].undrainable = False
    stack.pools["p"] = sized(3)
    stack.up(targets=lambda key: key[0] in ("pool-membership", "pool-removal"))
    assert stack.pending_deletes == []
    stack.up()
    assert (wiped(site), list(stack.members("p"))) == (set(), ["w1", "w2", "w3"])


def test_nor_a_rebuild(up):
    site, stack = up()
    stack.cluster = SCOPE | {"control_plane_nodes": "s2", "allow_rebuild": "s1"}
    stack.up(targets=lambda key: key[0] == "cluster")
    stack.cluster = SCOPE
    with pytest.raises(ApplyFailed, match="the program has changed since"):
        stack.up(targets=lambda key: key[0] == "cluster-membership")
    assert wiped(site) == set()


@pytest.mark.parametrize("when", ["in a drain", "in a reset"])
def test_after_a_cancel_no_further_node_is_started_on(up, when):
    site, stack = up(3)
    kube.pod(site, "web-1", "w2")

    def cancel(method, request, proceed):
        if method == "ClusterRemoveNodes" or (when == "in a drain" and kube.is_cordoned(site, "w2")):
            stack.cancel()
        return proceed()

    site.intercept = cancel
    stack.pools["p"] = sized(1)
    with pytest.raises(ApplyFailed, match="the update was cancelled"):
        stack.up()
    assert wiped(site) == ({"w2"} if when == "in a reset" else set())
    assert not any(kube.is_cordoned(site, name) for name in kube.node_names(site))


def test_a_node_that_is_being_removed_cannot_be_adopted(up):
    site, stack = up()
    team, refusals = Stack(site, None, {"theirs": {"nodes": "w2", "adopt": True}}, name="team"), []

    def adopt(method, request, proceed):
        if method == "ClusterRemoveNodes":
            with pytest.raises(ApplyFailed, match='w2 is now in pool "p"') as refusal:
                team.up()
            refusals.append(refusal)
        return proceed()

    site.intercept = adopt
    stack.pools["p"] = sized(1)
    stack.up()
    assert (len(refusals), wiped(site)) == (1, {"w2"})


def test_a_takeover_names_the_stack_the_pool_and_the_pods(up):
    site, _ = up()
    kube.pod(site, "web-1", "w1")
    team = Stack(site, None, {"theirs": sized(2, adopt=True)}, name="team")
    preview = team.preview()
    assert preview.warnings["takeover"] == "w[1-2]"
    assert all(fact in preview.text for fact in ('pool "p" of stack platform', "default/web-1"))


def test_a_deleted_pool_is_checked_in_the_preview_by_its_own_policy(up):
    site, stack = up(cluster=SCOPE | {"removal": {"allow_volume_loss": True}})
    kube.volume(site, "data", "w2")
    pools, stack.pools = stack.pools, {}
    with refused("local-volume", "w2") as refusal:
        stack.preview()
    assert 'deleted pool "p"' in str(refusal.value)
    stack.pools = {"p": pools["p"] | {"removal": {"allow_volume_loss": True}}}
    stack.up()
    stack.pools = {}
    assert stack.up().warnings["volume-lost"] == "w2"
    assert wiped(site) == {"w1", "w2"}
    assert not stack.preview().changed


def test_a_retained_pool_is_not_checked_and_its_absence_moves_no_node(up):
    site, stack = up()
    stack.pools = {"p": sized(2, retained=True), "q": {"selector": {"class": "w"}, "follow_fleet": True}}
    stack.up()
    kube.volume(site, "data", "w2")
    del stack.pools["p"]
    for _ in range(2):
        stack.up()
    assert (wiped(site), kube.owners(site)["w2"]) == (set(), ("platform", "p"))


def test_without_its_policy_on_record_the_preview_only_warns(up):
    site, stack = up()
    site.kubernetes.api.patch(RECORD, {"data": {record.DETAILS_KEY: None}})
    assert ("pool-membership", "p") in stack.preview().changed  # which would put the policy on record
    kube.volume(site, "data", "w2")
    stack.pools = {}
    assert "Its policy is not on record" in stack.preview().text
    with pytest.raises(ApplyFailed, match="cannot remove w2"):
        stack.up()
    assert wiped(site) == set()


@pytest.mark.parametrize("waived_by", ["the cluster", "nobody", "the pool"])
def test_what_a_deleted_pool_left_behind_goes_by_that_pools_policy(plain, waived_by):
    site, waiver = plain(FLEET), {"removal": {"allow_volume_loss": True}}
    platform = Stack(site, SCOPE | (waiver if waived_by == "the cluster" else {}))
    platform.up(preview=False)
    team = Stack(site, None, {"theirs": sized(1) | (waiver if waived_by == "the pool" else {})}, name="team")
    team.up(preview=False)
    kube.volume(site, "data", "w1")
    site.nodes["w1"].crash()
    team.destroy()
    site.nodes["w1"].boot()
    run = platform.up()
    if waived_by != "the pool":
        assert (run.warnings["node-leaving"], platform.claim("main").effects.blocked_by("local-volume")) == (
            "w1",
            {"w1"},
        )
        assert (wiped(site), kube.is_cordoned(site, "w1"), platform.preview().changed) == (set(), True, [])
        kube.delete_volume(site, "data")
        platform.up()
    assert wiped(site) == {"w1"}


def test_a_dropped_node_that_is_down_is_cordoned_until_it_goes_or_is_wanted_again(up):
    site, stack = up()
    site.nodes["w2"].crash()
    stack.pools["p"] = sized(1)
    stack.up()
    site.nodes["w2"].boot()
    assert kube.is_cordoned(site, "w2")
    stack.pools["p"] = sized(2)
    stack.up()
    assert (kube.is_cordoned(site, "w2"), wiped(site)) == (False, set())


def test_a_volumes_affinity_is_evaluated_against_the_nodes(up):
    site, stack = up()
    kube.label(site, "w2", shelf="shelf-7")
    kube.volume(site, "data", "shelf-7", "shelf", local=None, csi={"driver": "disks.example", "volumeHandle": "1"})
    stack.pools["p"] = sized(1)
    with refused("local-volume", "w2"):
        stack.preview()


def test_a_host_path_volume_with_no_affinity_is_where_its_pod_is(up):
    site, stack = up()
    kube.volume(site, "data", "", local=None, hostPath={"path": "/data"}, nodeAffinity=None)
    kube.pod(site, "db-0", "w2", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    stack.pools["p"] = sized(1)
    with refused("local-volume", "w2"):
        stack.preview()


@pytest.mark.parametrize("mishap", ["a job", "a drain"])
def test_a_planned_node_that_is_lost_before_it_joins_gives_way_to_another(plain, mishap):
    site = plain(FLEET)
    stack = Stack(site, SCOPE)
    stack.up(preview=False)

    def strike(method, request, proceed):
        if method == "GetNodes" and request.nodelist == "w1":
            site.intercept = None
            site.operator.submit("w1") if mishap == "a job" else site.operator.drain("w1", "bad DIMM")
        return proceed()

    site.intercept = strike
    stack.pools = {"p": sized(1)}
    with pytest.raises(ApplyFailed, match="w1 is now"):
        stack.up()
    stack.up()
    assert site.operator.members() == {"s1", "s2", "w2"}


def test_a_member_that_an_admin_took_out_for_repair_keeps_its_place(up):
    site, stack = up()
    site.operator.remove("w2")
    site.operator.drain("w2", "bad DIMM")
    site.nodes["w2"].crash()
    stack.up()
    assert list(stack.members("p")) == ["w1", "w2"]


def test_an_older_state_takes_back_what_the_record_gives_it(up):
    site, stack = up(3)
    exported = copy.deepcopy(stack.state)
    stack.pools["p"] = sized(5)
    stack.up()
    stack.state, stack.pools["p"] = exported, sized(3)
    stack.up()
    assert (len(stack.members("p")), len(site.operator.members()), wiped(site)) == (3, 5, {"w4", "w5"})
    assert not stack.preview().changed


def test_a_join_is_called_off_with_no_waiver(plain):
    site = plain(FLEET)
    site.operator.submit("w1")
    stack = Stack(site, SCOPE, {"p": {"nodes": "w1", "busy_nodes": "wait"}})
    stack.up(preview=False)
    stack.pools["p"]["size"] = 0
    stack.up()
    assert (site.operator.members(), site.operator.inventory()["w1"].alloc_resources.cpus) == ({"s1", "s2"}, 1)


@pytest.mark.parametrize("inputs", [{"manage_kubernetes": False}, {"kubeconfig": True}])
def test_the_admin_kubeconfig_is_asked_for_only_if_it_is_used(plain, inputs):
    site = plain(FLEET)
    stack = Stack(site, SCOPE | {key: value and site.kubeconfig for key, value in inputs.items()})
    stack.up(preview=False)
    stack.preview()
    assert not [request for method, request in site.calls if method == "ClusterKubeconfig" and request.admin]


def test_state_is_not_read_by_the_rules_for_inputs(up):
    _, stack = up(removal={"max_nodes": "1%"})
    for resource in (stack.state["pool", "p"], stack.state["pool-membership", "p"]):
        for props in (resource.inputs, resource.outputs):
            props["__plan"] = props["__plan"].replace('"1%"', '"1e-05%"')  # as the first release wrote 0.00001%
    assert stack.claim("p").spec.removal.most_of(2) == 1


def test_fields_of_a_later_release_are_carried_along(up):
    site, stack = up()
    api = site.kubernetes.api

    def documents():
        return {key: json.loads(text) for key, text in api.get(RECORD)["data"].items()}

    later = documents()
    for document in later.values():
        for part in (document, *document.get("holders", {}).values()):
            part["later"] = 1
    api.patch(RECORD, {"data": {key: json.dumps(document) for key, document in later.items()}})
    stack.pools["p"] = sized(1)
    stack.up()
    assert [part["later"] for each in documents().values() for part in (each, *each.get("holders", {}).values())] == [
        1
    ] * 7


def test_a_cluster_whose_pools_alone_have_access_is_not_destroyed_blind_by_a_second_try(plain):
    site = plain(FLEET, allow_admin_kubeconfig=False)
    stack = Stack(site, SCOPE, {"p": sized(1, kubeconfig=site.kubeconfig)})
    stack.up(preview=False)
    Stack(site, None, {"theirs": sized(1, kubeconfig=site.kubeconfig)}, name="team").up()
    for message in ("cannot be taken down while it holds", "the owner record cannot be read"):
        with pytest.raises(ApplyFailed, match=message):
            stack.destroy()
    assert wiped(site) == set()
