"""A snapshot keeps what `autoscale` and `repair` go by, and one of an earlier release gives them nothing to act on."""

from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from plan.test_autoscale import autoscaled
from pulumi_spur._cli import fleet_json
from pulumi_spur._cli.site import observed
from pulumi_spur_provider.kubernetes import decode, decode_pods
from pulumi_spur_provider.plan.model.fleet import Queue
from pulumi_spur_provider.plan.model.objects import Seen
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.nodes import health
from pulumi_spur_provider.plan.scheduling.pending import unschedulable
from pulumi_spur_provider.plan.specs.specs import Removal
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.plan.syntax import times
from pulumi_spur_provider.run import snapshot
from support.codes import by_code
from support.rounds import Site


def saved_and_read(site, path, daemon_sets=()):
    """Return what `fleet` observes in a snapshot of the site."""
    live = site.observe()
    view = snapshot.Kubernetes.model_construct(objects=live.seen, pods=site.workloads().pods, daemon_sets=daemon_sets)
    taken = snapshot.take(SimpleNamespace(fleet=live.fleet, queue=Queue()), view)
    path.write_text(taken.model_copy(update={"taken_at": datetime.fromtimestamp(site.now, timezone.utc)}).text())
    return observed(snapshot.read(str(path)), None, must_reach=True)


def shown(observation):
    found = holdings.list_holdings(observation)
    return fleet_json.render(found, None, problems.find(found, 15 * times.MINUTE))


def test_fleet_finds_the_same_in_a_snapshot(tmp_path):
    site = Site(p=autoscaled(repair={"max_unhealthy": 2}), q=autoscaled())
    site.scale(3)
    site.round()
    site.scale(0)
    site.change("gpu01", gpus=7)
    site.round()
    site.change("gpu02", ready=False, unready_since=site.now)
    site.scale(1, "other", pool="q", unschedulable_since=site.now)
    site.wait("3h")
    saved = saved_and_read(site, tmp_path / "site.json")
    assert shown(saved) == shown(site.observe())
    assert saved.record.timers_of("p").keys() == {"unhealthy gpu01", "spare 3", "spare 2"}
    errors = by_code(problems.find(holdings.list_holdings(saved), 15 * times.MINUTE).errors)
    assert (errors["repair-overdue"], errors.keys()) == (
        "gpu[01-02]",
        {"repair-overdue", "loan-overdue", "growth-overdue"},
    )


def test_fleet_leaves_room_for_daemon_sets_as_a_round_does(tmp_path):
    site = Site(p=autoscaled())
    site.scale(1)
    greedy = Pod("default", "agent", "", controller="DaemonSet", requests=(128_000, 0, 0))
    adding = [
        holdings.list_holdings(saved_and_read(site, tmp_path / "site.json", each)).entries[1].upkeep.due.adding
        for each in ((), (greedy,))
    ]
    assert adding == [{"gpu01": "demand"}, {}]


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("[12]*")), ids=lambda path: path.name)
def test_an_earlier_snapshot_has_no_fault_but_a_machine_that_was_down_and_no_pod_that_waits(sample):
    old = observed(snapshot.read(str(sample / "snapshot.json")), None, must_reach=True)
    workers = old.fleet.cluster.workers
    assert health.unhealthy(workers, old) == dict.fromkeys(filter(old.fleet.down, workers), health.UNREACHABLE)
    assert not any(old.record.timers_of(token) for token in old.record.holders)
    assert not unschedulable(old.workloads(Removal()))
    assert [entry.upkeep for entry in holdings.list_holdings(old).entries] == [None] * len(old.record.holders)


def test_a_snapshot_of_release_0_3_has_its_faults_and_its_timers():
    saved = observed(snapshot.read(str(Path(__file__).parent / "3-release-0.3/snapshot.json")), None, must_reach=True)
    assert health.unhealthy(saved.fleet.cluster.workers, saved) == {
        "gpu02": health.UNREACHABLE,
        "gpu03": health.FAILED_GPU,
    }
    assert saved.record.timers_of(saved.record.pools["gpu03"]).keys() == {"spare 2", "unhealthy gpu03"}


def test_a_pending_pod_and_a_node_with_fewer_gpus_in_an_earlier_snapshot_call_for_nothing():
    earlier = snapshot.Kubernetes.model_validate(
        {
            "pods": [{"namespace": "a", "name": "b", "node": "", "pending": True}],
            "objects": {"nodes": {"gpu01": {"gpus": 7}}},
        }
    )
    site = Site(p={"size": 1})
    assert health.fault_of("gpu01", replace(site.observe(), kubernetes=Seen(nodes=earlier.nodes))) is None
    assert not earlier.pods[0].is_unschedulable


@pytest.mark.parametrize(("status", "since"), [("False", times.moment("2027-01-16T00:10:00+00:00")), ("True", None)])
def test_kubernetes_says_since_when_a_pod_has_waited_and_a_node_has_not_been_ready(status, since):
    def raw(kind):
        condition = {"type": kind, "status": status, "lastTransitionTime": "2027-01-16T00:10:00Z"}
        reason = {"reason": "Unschedulable"} if status == "False" else {}
        metadata = {"namespace": "a", "name": "b", "uid": "c"}
        return {"metadata": metadata, "spec": {"containers": []}, "status": {"conditions": [condition | reason]}}

    assert decode_pods.pod(raw("PodScheduled")).unschedulable_since == since
    assert decode.node(raw("Ready"), "absent", 0).unready_since == since
