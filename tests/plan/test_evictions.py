"""Where a preview finds room for evicted pods among the program's pools, and which nodes it advises."""

import pytest

from pulumi_spur_provider.plan.model.constraints import Toleration, equal_to
from support.edits import EditedSite, alike

PENDING, FITS = "pods-pending", "pods-rescheduled"
IN_POOL = {"pulumi-spur/pool": "p"}


@pytest.fixture
def site():
    return EditedSite(alike("w[1-4]", **{"class": "w"}), {"p": {"selector": {"class": "w"}, "size": 2}})


def run(site, *nodes, app="web", cpu=6, selector=IN_POOL, **more):
    """A Deployment with a pod on each."""
    fields = {"labels": {"app": app}, "requests": (cpu * 1000, 0, 0), "workload": f"Deployment default/{app}"}
    for number, node in enumerate(nodes):
        site.add_pod(f"{app}-{number}", node, affinity=(equal_to(selector),) if selector else (), **fields, **more)


def said(site, **inputs):
    """Edit the pool, and return the text of the preview's warnings and notes by their codes."""
    site.pools["p"] |= inputs
    return texts(site.preview())


def texts(run):
    found = {}
    for each in run.report.warnings + run.report.notes:
        found[each.code] = f"{found.get(each.code, '')}{each}\n"
    return found


def verdicts(found):
    return found.keys() & {PENDING, FITS, "pods-stranded", "no-evictions", "evictions-unchecked"}


def lacking(text, *facts):
    return [fact for fact in facts if fact not in text]


def test_all_the_programs_pools_count_whichever_is_declared_last(site):
    run(site, "w1", "w2", selector={"kubernetes.io/os": "linux"})
    run(site, "svc2", app="db", selector=None)
    assert verdicts(said(site, size=1)) == {PENDING}
    site.pools["q"] = {"nodes": "w4"}
    assert verdicts(said(site)) == {FITS}
    site.pools["q"]["taints"] = "gpu:NoSchedule"
    assert verdicts(said(site)) == {PENDING}


@pytest.mark.parametrize(("cpu", "others"), [(1, set()), (6, {PENDING})])
def test_a_pod_that_tolerates_the_cordon_is_said_to_come_back(site, cpu, others):
    run(site, "w1", "w2", cpu=cpu, tolerations=(Toleration(),))
    found = said(site, size=1)
    assert verdicts(found) == others
    assert not lacking(found["pods-come-back"], "Deployment default/web", "back to w2")


def test_a_deleted_pools_pods_are_checked(site):
    run(site, "w1", "w2")
    site.pools = {}
    assert not lacking(texts(site.preview())[PENDING], "2 will", "pulumi-spur/pool In (p)")


def test_a_move_strands_the_pods_that_select_the_giver(site):
    run(site, "w1", "w2")
    site.pools["q"] = {"nodes": "w2"}
    assert not lacking(said(site, size=1)["pods-stranded"], "on w2", "1 pod", "6 CPU")


def test_the_exclude_for_a_cheaper_node_can_be_followed(site):
    run(site, "w2", "w2", cpu=1)
    assert 'exclude="w1"' in said(site, size=1)["cheaper-nodes"]
    assert "cheaper-nodes" not in said(site, exclude="w1")
    site.up()
    assert site.wiped == {"w1"}


def test_no_other_node_is_advised_whose_pods_would_not_fit(site):
    run(site, "w2", "w2", cpu=1)
    run(site, "w1", app="db", cpu=1, selector={"kubernetes.io/hostname": "w1"})
    assert "cheaper-nodes" not in said(site, size=1)
    site.add_volume("w2")
    refusal = site.refusal()
    assert refusal.errors["local-volume"] == "w2"
    assert "cheaper-nodes" not in texts(refusal)
