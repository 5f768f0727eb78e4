"""`write_off`: what is refused, what the next plans do, and what keeps a machine that comes back."""

from dataclasses import replace

import pytest

from pulumi_spur_provider.plan.choice.availability import Neighbours
from pulumi_spur_provider.plan.membership.cluster import plan_cluster
from pulumi_spur_provider.plan.membership.pool import plan_pool
from pulumi_spur_provider.plan.model.fleet import Abilities
from pulumi_spur_provider.plan.model.objects import Marks, NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation, Unmanaged, Unreachable
from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.nodes import node_objects, write_offs
from pulumi_spur_provider.plan.rules.last_volumes import LastVolumes
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.hostlist import fold
from support import plans
from support.codes import Said

CLUSTER = "main"
DEAD = {"kubelet": "dead", "reporting": False, "ready": False}
PARENT = "/var/lib/local-path-provisioner"
DATA = Volume("pv", "default/data", nodes=("gpu01",), path=f"{PARENT}/pv", is_of_local_path=True)
RELEASED = replace(DATA, bound=False, is_erased_on_release=True)
DB = Pod("default", "db-0", "gpu01", controller="StatefulSet")


class Plan(Said):
    def __init__(self):
        self.claims, self.reports, self.report = {}, {}, Report()

    @property
    def steps(self):
        changes = (change for claim in self.claims.values() for change in claim.effects.changes)
        return {change.action: fold(change.nodes) for change in changes}

    def blockers(self):
        return [code for change in self.claims["p"].effects.changes for code in change.blockers]


class Site:
    """A stack whose pool p has gpu[01-02]. A token is the name of its resource."""

    def __init__(self, limits=None, **pools):
        self.cluster = {"nodes": "svc[1-3]"} | ({"limits": limits} if limits else {})
        self.pools = {"p": {"nodes": "gpu[01-04]", "size": 2}} | pools
        self.claims, self.record, self.nodes, self.down = {}, OwnerRecord(cluster=CLUSTER), {}, set()
        self.volumes, self.pods, self.allowed_wipes, self.seen = (), (), (), {}
        self.abilities = Abilities()
        self.up()

    def kill(self, name="gpu01", **node):
        self.down.add(name)
        self.nodes[name] = replace(self.nodes[name], **DEAD | node)
        return self

    def boot(self, name="gpu01"):
        self.down.discard(name)
        self.nodes[name] = NodeObject()
        return self

    def edit(self, name="p", **inputs):
        (self.cluster if name == CLUSTER else self.pools.setdefault(name, {})).update(inputs)
        return self

    def having(self, **facts):
        vars(self).update(facts)
        return self

    def written_off(self):
        self.kill().edit(write_off="gpu01").up()
        return self

    @property
    def observed(self):
        fleet = plans.fleet(states=dict.fromkeys(self.down, ("down", "")))
        declared = [Declaration("cluster", CLUSTER, self.cluster)]
        declared += [Declaration("pool", name, {"name": name} | given, name=name) for name, given in self.pools.items()]
        observed = Observation(
            fleet,
            "",
            workloads=lambda _: Workloads(self.pods, (), self.volumes, may_drain=True),
            clock=lambda: 0,
            command=lambda: replace(plans.plain_up(), allowed_wipes=frozenset(self.allowed_wipes)),
            program=Program(tuple(declared), complete=True),
            stack="acme/platform/prod",
            anchor=CLUSTER,
        )
        if not self.claims:
            return observed
        fleet = plans.running(fleet, self.claims[CLUSTER], also=",".join({*self.record.owners, *self.record.abandoned}))
        silent = {name: replace(fleet.cluster.components[name], state="unknown") for name in self.down}
        status = replace(fleet.cluster, components=fleet.cluster.components | silent)
        fleet = replace(fleet, cluster=status, abilities=self.abilities)
        return replace(observed, **{"fleet": fleet, "kubernetes": Seen("uid", self.record, self.nodes)} | self.seen)

    def preview(self):
        plan, everyones = Plan(), self.observed
        for each in everyones.program.declarations:
            name, report = each.resource, Report()
            observed = replace(everyones, token=name, resource=name, holder=each.holder)
            if name == CLUSTER:
                claim = plan_cluster(each.spec, self.claims.get(name), observed, report)
            else:
                home, *earlier = plan.claims.values()
                claim = plan_pool(
                    each.spec, self.claims.get(name), Neighbours(home, CLUSTER, tuple(earlier)), observed, report
                )
            plan.reports[f'{each.kind} "{name}"'] = report
            plan.report.include(report)
            if report.errors:
                break
            plan.claims[name] = claim
        return plan

    def up(self):
        """Apply all of a plan but its wipes."""
        plan = self.preview()
        assert not plan.errors, plan.report.errors
        self.claims = plan.claims
        for token, claim in plan.claims.items():
            self.record = self.record.with_holder(token, claim.holder(), claim.details())
            for name in claim.members.keys() - {"svc1"}:
                node = self.nodes.get(name, NodeObject(gpus=8))
                self.nodes[name] = node_objects.as_member(node, claim, name, token)
            for name in claim.effects.write_offs:
                found = write_offs.to_record(name, (), self.observed, self.observed.workloads(None))
                self.record = self.record.with_details(write_offs=self.record.details.write_offs | {name: found})
                self.nodes.pop(name, None)
        self.record = self.record.with_details(limits=plan.claims[CLUSTER].limits.as_recorded())
        return plan

    def is_quiet(self):
        plan = self.preview()
        revisions = [{name: claim.revision for name, claim in each.items()} for each in (plan.claims, self.claims)]
        return not (plan.errors or plan.warnings or plan.notes or plan.steps) and revisions[0] == revisions[1]

    def problems(self):
        found = problems.find(holdings.list_holdings(self.observed), 900)
        return [each.code for each in (*found.errors, *found.warnings)]


def listing(names, site=None, on="p"):
    return (site or Site()).edit(on, write_off=names)


def under_another_name():
    site = Site().kill(registered=False, kubelet="never")
    return site.having(nodes=site.nodes | {"host-1": NodeObject()})


REFUSALS = {
    "alive": (lambda: listing("gpu01"), "node-alive", "gpu01"),
    "one of two is alive": (lambda: listing("gpu[01-02]", Site().kill()), "node-alive", "gpu02"),
    "only its kubelet is dead": (lambda: listing("gpu01", Site().kill().having(down=set())), "node-alive", "gpu01"),
    "its Lease is fresh": (lambda: listing("gpu01", Site().kill(kubelet="live")), "node-alive", "gpu01"),
    "Leases cannot be read": (
        lambda: listing("gpu01", Site().kill(leases_were_read=False)),
        "lease-unreadable",
        "gpu01",
    ),
    "it may have another Node": (lambda: listing("gpu01", under_another_name()), "node-unidentified", "gpu01"),
    "a control plane, even with allow_rebuild": (
        lambda: listing("svc1", Site().having(down={"svc1"}), CLUSTER).edit(CLUSTER, allow_rebuild="svc1"),
        "control-plane-written-off",
        "svc1",
    ),
    "no access": (
        lambda: listing("svc3", Site().kill("svc3"), CLUSTER).having(seen={"kubernetes": Unmanaged()}),
        "no-kubernetes-access",
        "svc3",
    ),
    "an outage": (
        lambda: listing("gpu01", Site().kill()).having(seen={"kubernetes": Unreachable("it did not answer.")}),
        "kubernetes-unreachable",
        "gpu01",
    ),
    "a Spur that removes no member": (
        lambda: listing("svc3", Site().kill("svc3"), CLUSTER).having(abilities=Abilities(changes_members=False)),
        "members-are-fixed",
        "svc3",
    ),
    "a typo": (lambda: listing("gpu1", Site().kill()), "unknown-node", "gpu1"),
    "in batch": (lambda: listing("gpu05"), "node-not-ours", "gpu05"),
    "a pool's, on the cluster": (lambda: listing("gpu01", Site().kill(), CLUSTER), "node-not-ours", "gpu01"),
    "the cluster's, on the pool that labels it": (
        lambda: listing("svc3", Site(q={"nodes": "svc[2-3]"}).kill("svc3"), "q"),
        "node-not-ours",
        "svc3",
    ),
    "the cluster's, while a pool labels it": (
        lambda: listing("svc3", Site(q={"nodes": "svc[2-3]"}).kill("svc3"), CLUSTER),
        "node-in-a-pool",
        "svc3",
    ),
    "listed by an update that was killed, and alive by now": (
        lambda: (site := Site().written_off().boot()).having(record=site.record.with_details(write_offs={})),
        "node-alive",
        "gpu01",
    ),
}


@pytest.mark.parametrize(("site", "code", "nodes"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(site, code, nodes):
    assert site().preview().errors == {code: nodes}


def dropped_earlier():
    site = Site().kill().edit(exclude="gpu01")
    assert site.up().warnings["node-leaving"] == "gpu01"
    assert site.problems() == ["stuck-leaving"]
    return site


def abandoned(site):
    """Delete the pool p, as its provider does when gpu01 cannot go."""
    del site.pools["p"], site.claims["p"]
    for name in site.record.holders["p"].nodes - {"gpu01"}:
        del site.nodes[name]
    return site.having(record=site.record.without_holder("p").with_details(abandoned={"gpu01": {}}))


BOTH, ALONE = {"write off": "gpu01", "enrol": "gpu03"}, {"write off": "gpu01"}
ACCEPTED = {
    "a pool with a size takes another": (lambda: listing("gpu01", Site().kill()), BOTH),
    "it never joined": (lambda: listing("gpu01", Site().kill(registered=False, kubelet="never")), BOTH),
    "at its stack's limit": (lambda: listing("gpu01", Site({"stacks": {"*": {"nodes": 2, "gpus": 16}}}).kill()), BOTH),
    "whatever max_nodes is": (lambda: listing("gpu01", Site().kill().edit(removal={"max_nodes": 0})), BOTH),
    "a pool's only node": (lambda: listing("gpu01", Site(p={"nodes": "gpu01"}).kill()), ALONE),
    "dropped earlier": (lambda: listing("gpu01", dropped_earlier()), ALONE),
    "left by a deleted pool": (lambda: listing("gpu01", abandoned(Site().kill()), CLUSTER), ALONE),
    "a worker of the scope": (lambda: listing("svc3", Site().kill("svc3"), CLUSTER), {"write off": "svc3"}),
    "a worker of the scope, which the pool that labels it excludes": (
        lambda: listing("svc3", Site(q={"nodes": "svc[2-3]"}).kill("svc3").edit("q", exclude="svc3"), CLUSTER),
        {"write off": "svc3", "relabel": "svc3"},
    ),
}


@pytest.mark.parametrize(("site", "steps"), ACCEPTED.values(), ids=ACCEPTED)
def test_it_is_one_step_and_then_all_is_quiet(site, steps):
    site, name = site(), steps["write off"]
    plan = site.up()
    assert (plan.steps.keys(), plan.steps["write off"]) == (steps.keys(), name)
    assert plan.warnings == {"written-off": name}
    assert site.is_quiet()
    assert (holdings.list_holdings(site.observed).nodes[name].stage, site.problems()) == ("written off", [])
    assert not any(name in claim.outputs()["members"] for claim in site.claims.values())


def test_it_stays_written_off_when_its_pool_is_deleted_and_goes_when_it_comes_back():
    site = abandoned(Site().written_off())
    assert (site.is_quiet(), site.problems()) == (True, [])
    assert site.boot().preview().steps == {"wipe": "gpu01"}


def test_it_makes_room_under_a_stacks_limit_and_none_under_the_floor():
    assert listing("gpu01", Site({"batch_floor": {"gpu": 4}}).kill()).preview().errors.keys() == {"batch-floor"}
    site = Site({"stacks": {"*": {"nodes": 2}}}, p={"nodes": "gpu[01-02]"}).written_off()
    assert site.edit("q", nodes="gpu05").up().steps == {"enrol": "gpu05"}
    assert site.edit(write_off=[]).preview().errors == {"stack-limit": "gpu01"}


@pytest.mark.parametrize("is_finished", [False, True])
def test_no_other_pool_takes_it(is_finished):
    site = Site().written_off() if is_finished else listing("gpu01", Site().kill())
    assert site.edit("q", nodes="gpu01").preview().errors == {"node-unavailable": "gpu01"}


def test_an_outage_changes_nothing():
    site = Site().written_off().having(seen={"kubernetes": Unreachable("it did not answer.")})
    plan = site.preview()
    assert (plan.errors, plan.warnings.keys()) == ({}, {"kubernetes-unreachable"})
    assert plan.claims["p"].revision == site.claims["p"].revision


def test_only_a_person_deletes_a_node_that_is_there_again_and_dead():
    site = Site().written_off().boot().kill()
    assert site.preview().steps == ALONE
    assert site.having(seen={"is_unattended": True}).preview().steps == {"defer": "gpu01"}


def test_a_check_sends_a_person_to_the_node_of_one_that_is_listed_already():
    site = Site().written_off().boot().kill()
    (error,) = problems.find(holdings.list_holdings(site.observed), 900).errors
    assert (error.code, "pulumi up" in error.fix) == ("stuck-leaving", True)
    site.up()
    assert site.problems() == []


def test_the_reason_for_which_it_was_dropped_is_kept():
    site = dropped_earlier()
    claim = site.claims["p"]
    unhealthy = {"gpu01": claim.releasing["gpu01"].but(dropped_for="unhealthy", cause="automatic")}
    site.claims["p"] = claim.model_copy(update={"releasing": unhealthy})
    assert listing("gpu01", site).up().steps == ALONE
    assert [(each.action, each.reason) for each in site.boot().preview().claims["p"].effects.changes] == [
        ("wipe", "unhealthy")
    ]


LOSS, NAMED = {"removal": {"allow_volume_loss": True}}, ["gpu01"]
RETURNS = {  # its volume as it is written off and as it comes back, an edit, SPUR_ALLOW_WIPE, and what keeps it
    "no volume": (None, None, {}, (), []),
    "its volume is still there": (DATA, DATA, {}, (), ["local-volume"]),
    "its volume is still there, and it is named": (DATA, DATA, {}, NAMED, ["local-volume"]),
    "its volume was deleted": (DATA, None, {}, (), ["local-volume"]),
    "its claim was deleted": (DATA, RELEASED, {}, (), ["local-volume"]),
    "its volume was freed": (DATA, replace(DATA, claim="", bound=False), {}, (), ["local-volume"]),
    "another volume has that name": (DATA, replace(DATA, nodes=("gpu03",)), {}, (), ["local-volume"]),
    "it is no longer listed": (DATA, None, {"write_off": []}, (), ["local-volume"]),
    "its loss is allowed": (DATA, None, LOSS, (), []),
    "it is named": (DATA, None, {}, NAMED, []),
    "its data was nobody's": (RELEASED, None, {}, (), []),
    "its data cannot be closed": (replace(RELEASED, path="/home/x"), None, {}, (), ["volumes-open"]),
}


def come_back(then, now, edit, allowed_wipes):
    site = Site().having(volumes=(then,) if then else ()).written_off().boot().edit(**edit)
    return site.having(volumes=(now,) if now else (), allowed_wipes=allowed_wipes)


@pytest.mark.parametrize("case", RETURNS.values(), ids=RETURNS)
def test_one_that_comes_back_is_cordoned_and_goes_by_the_rules(case):
    *given, blockers = case
    site = come_back(*given)
    plan = site.preview()
    assert (plan.errors, plan.steps, plan.blockers()) == ({}, {"defer" if blockers else "wipe": "gpu01"}, blockers)
    (edit,) = write_offs.cordons(plan.claims["p"], replace(site.observed, token="p"))
    assert (edit.name, edit.becomes.cordoned) == ("gpu01", True)
    assert site.problems() == ["stuck-leaving"]


def test_a_name_that_is_taken_out_is_leaving_again_or_a_member_again():
    sized = Site().written_off().edit(write_off=[]).preview()
    assert (sized.steps, sized.warnings["node-leaving"]) == ({"defer": "gpu01"}, "gpu01")

    site = Site(p={"nodes": "gpu[01-02]"}).having(volumes=(DATA,)).written_off().having(volumes=())
    site.boot().nodes["gpu01"] = NodeObject(cordoned=True, marks=Marks(came_back=True))
    claim = site.edit(write_off=[]).up().claims["p"]
    assert (fold(claim.members), claim.releasing) == ("gpu[01-02]", {})
    (edit,) = node_objects.changes(claim, replace(site.observed, token="p"))
    assert not edit.becomes.cordoned
    assert site.edit(exclude="gpu01").preview().errors == {"local-volume": "gpu01"}


@pytest.mark.parametrize(
    ("closed", "is_back", "still_open"), [((PARENT,), False, []), ((), False, ["gpu01"]), ((PARENT,), True, ["gpu01"])]
)
def test_a_teardown_knows_what_was_closed_while_it_is_dead(closed, is_back, still_open):
    site = Site().having(volumes=(DATA,)).kill(marks=Marks(closed=closed)).written_off().having(volumes=())
    found = LastVolumes.of((site.boot() if is_back else site).observed, resets=True)
    assert [each.name for each in found.open] == still_open


def test_a_machine_that_is_back_with_no_node_waits_for_one_or_for_a_person():
    site = Site().written_off().boot()
    del site.nodes["gpu01"]
    assert site.preview().blockers() == ["node-unidentified"]
    assert site.having(allowed_wipes=NAMED).preview().steps == {"wipe": "gpu01"}


def test_only_a_person_loses_a_volume_that_was_made_after_the_machine_came_back():
    site = Site().edit(**LOSS).written_off().boot().having(volumes=(replace(DATA, path=None),))
    assert site.preview().steps == {"wipe": "gpu01"}
    assert site.having(seen={"is_unattended": True}).preview().blockers() == ["local-volume"]


def test_a_name_that_is_listed_and_not_on_record_refuses_no_round():
    site = Site().written_off().boot()
    site.having(record=site.record.with_details(write_offs={}), seen={"is_unattended": True})
    assert not site.preview().errors
