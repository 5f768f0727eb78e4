"""What the rulebook says of a node's volumes."""

import json
from dataclasses import replace
from unittest import mock

import pytest

from pulumi_spur_provider.plan.model.claims import ClusterClaim
from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component, Fleet, Machine, Node
from pulumi_spur_provider.plan.model.objects import Marks, NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation, Unreachable
from pulumi_spur_provider.plan.model.owners import Details, Holder, OwnerRecord
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.model.storage import (
    ANY_OTHER_NODE,
    Attachment,
    ClosingPod,
    KnownStorage,
    Provisioner,
    VolumeClaim,
)
from pulumi_spur_provider.plan.nodes import closing_manifests
from pulumi_spur_provider.plan.ownership.intent import Asked
from pulumi_spur_provider.plan.rules import rulebook, teardown, volumes
from pulumi_spur_provider.plan.rules.case import Attempt, Case
from pulumi_spur_provider.plan.rules.last_volumes import LastVolumes
from pulumi_spur_provider.plan.specs.specs import ClusterSpec, Removal
from pulumi_spur_provider.plan.syntax import command

PARENT = "/var/lib/local-path-provisioner"
PROVISIONER = Provisioner("local-path-storage", directories={ANY_OTHER_NODE: (PARENT,)})
NODE = NodeObject(uid="now", created="2027-01-02T00:00:00Z")
CLOSER = ClosingPod("local-path-storage", "close", "w", (PARENT,), has_closed=True, created=NODE.created)

LOCAL = Volume("pv", "db/data", nodes=("w",), path=f"{PARENT}/pv", is_erased_on_release=True, claim_uid="1")
HAND_MADE = Volume("pv", "db/data", nodes=("w",), path="/data")
RELEASED = replace(LOCAL, bound=False)
CSI = Volume("pv", "db/data", is_csi=True)
ATTACHED = (Attachment("va", "w", "pv"),)

USER = Pod("db", "db-0", "w", claims=("db/data",))
OWNER = Pod("db", "job", "w", uid="job", ephemeral_claims=("db/data",))
HELPER = Pod("local-path-storage", "helper-pod-delete-pv", "w", controller=None, is_volume_helper=True)
OWNED = {"db/data": VolumeClaim("1", pod="job", pod_uid="job")}

BEFORE, AFTER = Attempt(None), Attempt(None, drained=True)


def case(volume=None, pod=None, attempt=None, *, loss=False, node=NODE, allow="", **storage):
    components = {"w": Component("worker", "active")}
    fleet = Fleet({"w": Node(Machine())}, cluster=ClusterStatus("ready", ("head",), frozenset("w"), components))
    holder = Holder(kind="pool", name="p", resource="p", stack="prod", nodes="w")
    record = OwnerRecord(holders={"ours": holder}, details=Details(removing={"w": "ours"}))
    known = KnownStorage(**{"provisioner": PROVISIONER} | storage)
    workloads = Workloads((pod,) if pod else (), (), (volume,) if volume else (), True, known)
    typed = replace(command.parse(["up"], {}), allowed_wipes=frozenset(allow))
    site = Observation(fleet, "ours", Seen("uid", record, {"w": node}), lambda _: workloads, command=lambda: typed)
    return Case("w", site, Removal(allow_volume_loss=loss), Asked("the program"), attempt=attempt)


def lost(volume=LOCAL, pod=None, attempt=AFTER, **facts):
    return case(volume, pod, attempt, loss=True, **facts)


OPEN, UNCLOSABLE = ("volumes-open", "pause"), ("volumes-open", "refuse")
NOT_ERASED, NOT_DETACHED = ("volume-not-erased", "pause"), ("volume-attached", "pause")
KEPT = ("local-volume", "refuse")
ROWS = {
    "open": (lost(), OPEN),
    "a preview expects it to be closed": (lost(attempt=None), None),
    "a preview knows of a pod in trouble": (
        lost(attempt=None, closing_pods=(replace(CLOSER, has_closed=False, trouble="ErrImagePull"),)),
        OPEN,
    ),
    "noted as closed": (lost(node=replace(NODE, marks=Marks(closed=(PARENT,)))), None),
    "a directory with a similar name is noted": (lost(node=replace(NODE, marks=Marks(closed=(PARENT[:-1],)))), OPEN),
    "closed by a pod": (lost(closing_pods=(CLOSER,)), None),
    "by an earlier Node's pod": (lost(closing_pods=(replace(CLOSER, node_uid="earlier"),)), OPEN),
    "by a pod older than the Node": (lost(closing_pods=(replace(CLOSER, created="2027-01-01T00:00:00Z"),)), OPEN),
    "by another Node's pod": (lost(closing_pods=(replace(CLOSER, node="x"),)), OPEN),
    "the parent is closed before the drain": (lost(LOCAL, USER, BEFORE), OPEN),
    "a volume's own directory is closed after it": (lost(HAND_MADE, USER, BEFORE), None),
    "no right to close": (lost(attempt=None, may_close=False), UNCLOSABLE),
    "no kubelet": (lost(node=replace(NODE, reporting=False)), UNCLOSABLE),
    "named, and cannot be closed": (lost(may_close=False, allow="w"), None),
    "named, and yet to be tried": (lost(allow="w"), OPEN),
    "named, and tried": (lost(attempt=replace(AFTER, closing_timed_out=True), allow="w"), None),
    "tried, and another is named": (lost(attempt=replace(AFTER, closing_timed_out=True), allow="x"), OPEN),
    "a device": (lost(replace(HAND_MADE, path="/dev/sdb")), None),
    "a path that other machines share": (lost(replace(HAND_MADE, nodes=("w", "x"))), UNCLOSABLE),
    "released": (case(RELEASED), NOT_ERASED),
    "released, whatever is waived": (lost(RELEASED, allow="w"), NOT_ERASED),
    "retained": (case(replace(RELEASED, is_erased_on_release=False)), KEPT),
    "its claim has just gone": (case(LOCAL, claims={}), NOT_ERASED),
    "its claim is there": (case(LOCAL, claims={"db/data": VolumeClaim("1")}), KEPT),
    "claims cannot be read": (case(LOCAL, claims=None), KEPT),
    "its deleted claim is in use": (case(LOCAL, USER, claims={"db/data": VolumeClaim("1", terminating=True)}), KEPT),
    "a helper pod is no bare pod": (case(pod=HELPER), NOT_ERASED),
    "ephemeral, before the drain": (case(LOCAL, OWNER, BEFORE), None),
    "ephemeral, after it": (case(LOCAL, None, AFTER, claims=OWNED), NOT_ERASED),
    "ephemeral, of a finished pod": (case(LOCAL, None, BEFORE, claims=OWNED), None),
    "ephemeral, and retained": (case(replace(LOCAL, is_erased_on_release=False), OWNER), KEPT),
    "ephemeral, of a DaemonSet": (case(LOCAL, replace(OWNER, controller="DaemonSet"), AFTER), OPEN),
    "attached, before the drain": (case(CSI, USER, BEFORE, attachments=ATTACHED), None),
    "attached, in a preview": (case(CSI, USER, attachments=ATTACHED), None),
    "attached, after the drain": (case(CSI, None, AFTER, attachments=ATTACHED, allow="w"), NOT_DETACHED),
    "attached, with nothing to drain": (case(CSI, None, BEFORE, attachments=ATTACHED), NOT_DETACHED),
    "attached elsewhere": (case(CSI, None, AFTER, attachments=(Attachment("va", "x", "pv"),)), None),
    "attached for a DaemonSet": (
        case(CSI, replace(USER, controller="DaemonSet"), attachments=ATTACHED),
        ("volume-attached", "wait"),
    ),
    "attachments cannot be read": (case(CSI, attachments=None), ("attachments-unknown", "refuse")),
    "nor need they be": (case(attachments=None), None),
}


@pytest.mark.parametrize(("asked", "expected"), ROWS.values(), ids=ROWS)
def test_the_rules(asked, expected):
    assert [(each.code, each.response) for each in rulebook.blockers(asked)] == ([expected] if expected else [])


def test_every_rule_blocks_in_some_row():
    of_volumes = [rule for rule in rulebook.FOR_A_WIPE if rule.__module__ == volumes.__name__]
    silent = [rule for rule in of_volumes if not any(rule(asked) for asked, _ in ROWS.values())]
    assert silent == [volumes.volumes_can_be_seen]  # every row has Kubernetes access. That rule's is in test_gate.py


@pytest.mark.parametrize(
    ("path", "closes"),
    [
        (f"{PARENT}/pv", PARENT),
        (f"{PARENT}//./pv/", PARENT),
        ("/data", "/data"),
        ("/mnt/disks/1", "/mnt/disks/1"),
        *((path, None) for path in ("/", "//", "/mnt", "/var/lib/", "/etc/ssl", "/home/ann", "data")),
        (f"{PARENT}/../..", None),
    ],
)
def test_which_directory_is_closed(path, closes):
    found = lost(replace(HAND_MADE, path=path)).open_volumes
    assert (found.directories, found.can_be_closed) == (((closes,), True) if closes else ((), False))


def test_a_provisioner_in_a_system_directory_has_each_volume_closed_alone():
    in_mnt = Provisioner(directories={"w": ("/mnt",)})
    volume = replace(LOCAL, path="/mnt/pv", is_of_local_path=True)
    assert lost(volume, provisioner=in_mnt).open_volumes.directories == ("/mnt/pv",)


def test_a_path_is_only_ever_mounted():
    path = "/data/it's $(odd)"
    pod = closing_manifests.pod("w", "uid", [path], PROVISIONER)
    assert pod["spec"].pop("volumes")[0]["hostPath"]["path"] == path
    assert "odd" not in json.dumps(pod)


@pytest.mark.parametrize(
    ("asked", "holder"),
    [
        (case(replace(RELEASED, terminating=True, finalizers=("a.io/f",))), "volume pv"),
        (case(LOCAL, claims={"db/data": VolumeClaim("1", terminating=True, finalizers=("a.io/f",))}), "claim db/data"),
    ],
)
def test_a_finalizer_is_named(asked, holder):
    assert f"the finalizer a.io/f holds {holder}" in rulebook.blockers(asked)[0].cause


@pytest.mark.parametrize(
    ("asked", "found", "code", "said"),
    [
        (case(LOCAL), None, "volumes-open", PARENT),
        (case(RELEASED), None, "volumes-open", PARENT),
        (case(LOCAL, closing_pods=(CLOSER,)), None, None, ""),
        (case(LOCAL, allow="w"), None, None, ""),
        (case(), Unreachable("forbidden"), "volumes-unknown", "forbidden"),
        (case(CSI), None, None, ""),
        (case(CSI, USER, attachments=ATTACHED), None, "volume-attached", "pv on w (used by pod db/db-0)"),
        (case(CSI, attachments=(Attachment("va", "w", "pv", True, ("a.io/f",)),)), None, "volume-attached", "a.io/f"),
        (case(CSI, USER, attachments=ATTACHED, allow="w"), None, None, ""),
        (case(CSI, attachments=None), None, "volumes-unknown", "may not list volumeattachments"),
        (case(attachments=None), None, None, ""),
    ],
)
def test_a_teardown_takes_closed_and_detached_volumes(asked, found, code, said):
    claim = ClusterClaim(spec=ClusterSpec(), resource="main", stack="prod")
    blocker = teardown.blocker(
        teardown.Teardown(claim, asked.observed, asked.intent, volumes=found), teardown.ON_VOLUMES
    )
    assert (blocker and blocker.code) == code
    assert said in str(blocker)


@pytest.mark.parametrize(("pod", "awaited"), [(None, ["w"]), (replace(USER, terminating=True), ["w"]), (USER, [])])
def test_a_teardown_waits_only_for_a_volume_that_no_pod_keeps(pod, awaited):
    assert LastVolumes.of(case(CSI, pod, attachments=ATTACHED).observed, resets=True).detaching == awaited


@pytest.mark.parametrize("attachments", [ATTACHED, None], ids=["attached", "cannot be listed"])
@pytest.mark.parametrize("resets", [True, False])
def test_without_a_reset_no_attachment_is_awaited_or_holds_back_a_closing(attachments, resets):
    observed = case(CSI, attachments=attachments).observed
    workloads = replace(observed.workloads(Removal()), volumes=(CSI, replace(HAND_MADE, name="local", claim="db/x")))
    found = LastVolumes.of(replace(observed, workloads=lambda _: workloads), resets=resets)
    assert [each.directories for each in found.worth_closing] == ([] if resets else [("/data",)])
    assert found.detaching == (["w"] if resets and attachments else [])


@pytest.mark.parametrize(("is_rebuild", "code"), [(True, "volume-attached"), (False, None)])
def test_a_rebuild_resets_whatever_reset_on_delete_says(is_rebuild, code):
    claim = ClusterClaim(spec=ClusterSpec(reset_on_delete=False), resource="main", stack="prod")
    asked = case(CSI, USER, attachments=ATTACHED)
    facts = teardown.Teardown(claim, asked.observed, asked.intent, is_rebuild=is_rebuild)
    blocker = teardown.blocker(facts, teardown.ON_VOLUMES)
    assert (blocker and blocker.code) == code


def test_the_rules_of_a_teardown_find_its_volumes_once():
    claim, asked = ClusterClaim(spec=ClusterSpec(), resource="main", stack="prod"), case(CSI)
    with mock.patch.object(LastVolumes, "of", wraps=LastVolumes.of) as finding:
        assert teardown.blocker(teardown.Teardown(claim, asked.observed, asked.intent), teardown.ON_VOLUMES) is None
    assert finding.call_count == 1


def test_a_teardown_counts_the_volumes_of_a_node_that_may_be_a_member_under_another_name():
    site = case(replace(LOCAL, nodes=("host-7",))).observed
    site = replace(site, kubernetes=replace(site.seen, nodes={"host-7": NODE}))
    assert [(each.name, each.can_be_closed) for each in LastVolumes.of(site, resets=True).open] == [("w", False)]
