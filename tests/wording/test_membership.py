"""What a preview says of a cluster or pool, and what `pulumi-spur fleet --check` says of a site."""

import json
from dataclasses import replace

from plan import test_batch_cost as of_batch
from plan import test_cluster as of_clusters
from plan import test_pool as of_pools
from plan import test_problems as of_sites
from plan import test_racks as of_racks
from plan import test_terms as of_terms
from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.plan.choice import reasons
from pulumi_spur_provider.plan.choice.availability import Neighbours
from pulumi_spur_provider.plan.membership.cluster import plan_cluster
from pulumi_spur_provider.plan.membership.pool import plan_pool
from pulumi_spur_provider.plan.membership.reference import plan_reference
from pulumi_spur_provider.plan.model.fleet import Abilities, ClusterStatus, Component, Queue
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation, Unmanaged, Unreachable
from pulumi_spur_provider.plan.model.owners import Holder, HolderDetails, OwnerRecord
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.specs.specs import ClusterSpec
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.times import HOUR, MINUTE, instant, moment
from support import plans, wording
from support.plans import HOME, NODES, fleet, machines, running

CLUSTER, OUTAGE = "main", Unreachable("the API server did not answer in 10 s.")
MORNING, EVENING = "2027-03-01T09:00Z", "2027-03-01T19:00Z"
SCOPE, GPUS, BY_DAY = {"nodes": "svc[1-2]"}, {"partition": "gpu"}, of_terms.BY_DAY
ENDING = GPUS | {"size": 2, "until": "2027-03-01T18:00Z"}
FLOOR = {"batch_floor": {"gpu": 4}}
CPU1_IS_UP = {"cpu1": Component("controller", "active")}
WEB = Pod("default", "web-0", "gpu02")
DATA = (Volume("pv", "default/data", nodes=("gpu02",)),)
SHOWN_ELSEWHERE = ("needs-device-plugin", "no-evictions", "evictions-unchecked")  # they would be in many examples


class Site:
    """A stack that is up, with its owner record. A token is the name of its resource."""

    def __init__(self, cluster=SCOPE, **pools):
        self.cluster, self.pools = cluster, pools
        self.claims, self.record, self.members = {}, OwnerRecord(), frozenset()
        claims, _ = self._plan(cluster, pools, fleet(), MORNING)
        self.record = self.record.edited(cluster=CLUSTER)
        for token, claim in claims.items():
            self.record = self.record.with_holder(token, claim.holder(), claim.details())
        self.record = self.record.with_details(limits=claims[CLUSTER].limits.as_recorded())
        self.claims, self.members = claims, frozenset(self.record.owners)

    def beside(self, nodes="", labelled="", name="theirs", **inputs):
        """Add a pool of another stack."""
        nodes, labelled = frozenset(expand(nodes)), frozenset(expand(labelled))
        holder = Holder(kind="pool", name=name, resource=name, stack="acme/team/prod", nodes=nodes, labelled=labelled)
        self.record = self.record.with_holder("theirs", holder, HolderDetails(inputs={"name": name} | inputs))
        self.members |= nodes
        return self

    def preview(self, cluster=None, pools=None, *, on=None, at=MORNING, down="", phase="ready", **seen):
        """Return what the next preview says. Without `cluster` or `pools`, those are not edited."""
        today = running(on or fleet(), self.claims[CLUSTER], also=",".join(self.members))
        components = {
            name: replace(each, state="unknown") if name in expand(down) else each
            for name, each in today.cluster.components.items()
        }
        today = replace(today, cluster=replace(today.cluster, phase=phase, components=components))
        return self._plan(cluster or self.cluster, self.pools if pools is None else pools, today, at, **seen)[1]

    def _plan(self, cluster, pools, on, at, pods=(), budgets=(), volumes=(), **seen):
        declared = [Declaration("cluster", CLUSTER, cluster)]
        declared += [Declaration("pool", name, {"name": name} | given, name=name) for name, given in pools.items()]
        everyones = Observation(
            on,
            "",
            workloads=lambda _: Workloads(pods, budgets, volumes, may_drain=True),
            clock=lambda: moment(instant(at)),
            command=plans.plain_up,
            program=Program(tuple(declared), complete=True),
            stack="acme/platform/prod",
            anchor=CLUSTER,
        )
        if self.claims:
            nodes = {name: NodeObject() for name in self.members - set(on.cluster.control_plane)}
            everyones = replace(everyones, **{"kubernetes": Seen("uid", self.record, nodes)} | seen)
        claims, lines = {}, []
        for each in declared:
            name, report = each.resource, Report()
            observed = replace(everyones, token=name, resource=name, holder=each.holder)
            if name == CLUSTER:
                claim = plan_cluster(each.spec, self.claims.get(name), observed, report)
            else:
                home, *earlier = claims.values()
                neighbours = Neighbours(home, CLUSTER, tuple(earlier))
                claim = plan_pool(each.spec, self.claims.get(name), neighbours, observed, report)
            lines.append(shown(report, f'{each.kind} "{name}"'))
            if report.errors:
                break
            claims[name] = claim
        return claims, "\n".join(filter(None, lines))


def shown(report, subject):
    """Return the lines of a preview. One that is refused shows no notes."""
    warnings, notes = (
        [each for each in found if each.code not in SHOWN_ELSEWHERE] for found in (report.warnings, report.notes)
    )
    return wording.shown(Report(report.errors, warnings, [] if report.errors else notes), subject)


def cluster(on=None, before=None, seen=None, plan=plan_cluster, **given):
    """Return what is said of a cluster. `seen` has more fields of its `Observation`."""
    observed = Observation(on or fleet(), "cluster-token", command=plans.plain_up, **seen or {})
    plan(ClusterSpec.model_validate(given), before, observed, report := Report())
    return of_cluster(report)


def of_cluster(report):
    return shown(report, f'cluster "{CLUSTER}"')


def pool(*arguments, **given):
    return shown(plans.pool(*arguments, **given).report, 'pool "p"')


def titled(given):
    return json.dumps(given)[:100]


def check(name, examples):
    assert [title for title, text in examples.items() if not text] == [], "These examples say nothing."
    wording.check(name, examples)


def starts_and_adoptions():
    up, whole_fleet = (
        running(fleet(), HOME),
        replace(fleet(), cluster=ClusterStatus("ready", ("cpu1",), components=CPU1_IS_UP)),
    )
    five = running(fleet(), plans.cluster(nodes="cpu[1-5]", control_plane_nodes="cpu[1-3]").accepted)
    owner = Holder(kind="cluster", name="old", resource="old", stack="acme/old/prod", nodes=frozenset(HOME.members))
    theirs = {"kubernetes": Seen("uid", OwnerRecord(cluster="old", holders={"old": owner}), {"svc2": NodeObject()})}
    no_access, outage = {"kubernetes": Unmanaged()}, {"kubernetes": OUTAGE}
    adopted = plans.cluster(whole_fleet, all_nodes=True, adopt=True).accepted
    return {
        "A member runs a job": cluster(fleet(busy="svc2"), **SCOPE),
        "A name that no Node can have": cluster(
            fleet(nodes=NODES | machines("a_b", "x", 8)), nodes="svc1,a_b", control_plane_nodes="svc1"
        ),
        "Too many members": cluster(fleet(nodes=machines("n[1-257]", "all", 8)), all_nodes=True),
        "A caller who is no admin": cluster(replace(fleet(), abilities=Abilities(refused_caller="guest")), **SCOPE),
        "No Kubernetes access": cluster(seen=no_access, limits=FLOOR, **SCOPE),
        "No Kubernetes access, by choice": cluster(seen=no_access, manage_kubernetes=False, **SCOPE),
        "A start with a kubeconfig in the program": cluster(seen={"kubeconfig_is_given": True}, **SCOPE),
        "A start after an admin took it down": cluster(fleet(), HOME, **SCOPE),
        "A start while a control plane reboots": cluster(fleet(missing="svc1"), HOME, **SCOPE),
        "Another stack's cluster is running": cluster(up, seen=theirs, **SCOPE),
        "Another stack has adopted ours": cluster(up, HOME, theirs, **SCOPE),
        "Ours was replaced by another": cluster(five, HOME, **SCOPE),
        "Adopting another stack's cluster": cluster(up, seen=theirs, adopt=True, **SCOPE),
        "Adopting in an outage": cluster(up, seen=outage, adopt=True, **SCOPE),
        "Adopting only some members": cluster(five, nodes="cpu[1-4]", adopt=True),
        "Adopting without a control plane": cluster(five, nodes="cpu[2-5]", adopt=True),
        "Adopting with fewer control planes": cluster(five, nodes="cpu[1-5]", control_plane_replicas=1, adopt=True),
        "Adopting part of the whole fleet": cluster(whole_fleet, partition="batch", adopt=True),
        "Dropping a node of the whole fleet": cluster(
            whole_fleet, adopted, all_nodes=True, adopt=True, exclude="gpu01"
        ),
        "A reference, with no cluster": cluster(plan=plan_reference),
        "A reference in an outage": cluster(up, seen=outage, plan=plan_reference),
    }


def rebuilds():
    examples = {}
    for title, (first, edit, v080) in of_clusters.REBUILDS.items():
        before = plans.cluster(nodes=first).accepted
        examples[title] = cluster(running(fleet(v080=v080), before), before, **edit)
    allowed = {"nodes": "svc[2-3]", "allow_rebuild": "svc1"}
    return examples | {
        "A degraded cluster": Site().preview(phase="degraded"),
        "A rebuild that is allowed": Site().preview(allowed),
        "A rebuild over another stack's pool": Site().beside("gpu01").preview(allowed),
    }


def started_alone():
    today = running(fleet(), HOME)
    components = today.cluster.components | {"svc1": Component("single", "active")}
    return replace(today, cluster=replace(today.cluster, components=components))


def running_clusters():
    three = Site({"nodes": "svc[1-4]", "control_plane_replicas": 3})
    services, grown = {"partition": "services"}, fleet(nodes=NODES | machines("svc5", "services", 8))
    following = services | {"follow_fleet": True, "limits": {"batch_floor": {"services": 1}}}
    unfinished = plans.cluster(running(fleet(), HOME, also="svc3"), plans.cluster(nodes="svc[1-3]").accepted, **SCOPE)
    return {
        "Spur started it on one node": cluster(started_alone(), HOME, **SCOPE),
        "A new node matches": Site(services).preview(on=grown),
        "follow_fleet meets the floor": Site(services | {"follow_fleet": True}).preview(following, on=grown),
        "A worker is down": Site().preview(down="svc2"),
        "One of three control planes is down": three.preview(down="svc2"),
        "Two of three control planes are down": three.preview(down="svc[2-3]"),
        "Growing while the first control plane is down": three.preview({"nodes": "svc[1-4],cpu1"}, down="svc1"),
        "Naming a node of another stack's pool": Site().beside("gpu01").preview({"nodes": "svc[1-2],gpu01"}),
        "Another stack's pool has adopted a worker": Site({"nodes": "svc[1-3]"}).beside("svc3").preview(),
        "Dropping a worker that another stack uses": Site({"nodes": "svc[1-3]"}).beside(labelled="svc3").preview(SCOPE),
        "A removal that nothing confirms": cluster(
            running(fleet(), HOME, also="svc3"), unfinished.claim, {"kubernetes": Unmanaged()}, **SCOPE
        ),
        "Growing in an outage": Site().preview({"nodes": "svc[1-3]"}, kubernetes=OUTAGE),
    }


def test_clusters():
    refusals = {titled(given): of_cluster(plans.cluster(**given).report) for given, _ in of_clusters.REFUSALS}
    check("clusters", refusals | starts_and_adoptions() | rebuilds() | running_clusters())


def kept_against(earlier):
    """Return what is said of a pool that has gpu01 on record, when this earlier pool's plan has it too."""
    site = Site(p={"nodes": "gpu01"})
    home, before = site.claims.values()
    seen = Seen("uid", site.record, {"gpu01": NodeObject()})
    observed = Observation(running(fleet(), home, before), "p", seen, command=plans.plain_up)
    plan_pool(before.spec, before, Neighbours(home, CLUSTER, (earlier,)), observed, report := Report())
    return shown(report, 'pool "p"')


def choices():
    inference = plans.pool(name="inference", nodes="gpu[01-02]").accepted
    troubled = fleet(busy="gpu[03-04]", states={"gpu05": ("drain", "bad DIMM")})
    grown = NODES | machines("gpu07", "gpu", 128, gpus=8)
    alone = plans.cluster(started_alone(), HOME, **SCOPE).accepted
    up, labelled = running(fleet(), HOME), plans.pool(nodes="svc2").accepted
    narrower = plans.cluster(up, HOME, nodes="svc1").accepted
    two = {"p": {"nodes": "gpu[01-02]"}}
    return {title: pool(on, home=home, **given) for title, (on, home, given, _) in of_pools.REFUSALS.items()} | {
        "A cluster that Spur started on one node": pool(started_alone(), home=alone, **GPUS),
        "Too few nodes": pool(troubled, earlier=[inference], size=3, **GPUS),
        "A match is drained": pool(fleet(states={"gpu05": ("drain", "bad DIMM")}), **GPUS),
        "An exclusion that is misspelt": pool(exclude="GPU[01-02]", **GPUS),
        "A new node matches": Site(p=GPUS).preview(on=fleet(nodes=grown)),
        "A new node matches, and is busy": Site(p=GPUS | {"follow_fleet": True}).preview(
            on=fleet(nodes=grown, busy="gpu07")
        ),
        "A member no longer matches": Site(p={"selector": "kind=gpu", "size": 1}).preview(
            on=fleet(labels={"gpu01": {"kind": "x"}})
        ),
        "A member is down": Site(**two).preview(down="gpu02"),
        "A degraded cluster": pool(replace(up, cluster=replace(up.cluster, phase="degraded")), nodes="gpu01"),
        "An earlier pool has planned a member too": kept_against(inference),
        "Two pools with one name": pool(earlier=[inference], name="inference", nodes="gpu03"),
        "Another stack's pool has this name": Site(**two).beside("gpu06", name="p").preview(),
        "The cluster drops a worker that the pool uses": pool(up, labelled, home=narrower, nodes="svc2"),
        "No Kubernetes access": Site().preview(pools=two, kubernetes=Unmanaged()),
        "An edit in an outage": Site(**two).preview(pools={"p": two["p"] | {"labels": "a=b"}}, kubernetes=OUTAGE),
    }


def moves_and_deletions():
    site = Site(p={"nodes": "gpu[01-02]"}, q={"nodes": "gpu03"})
    budgets = (Budget("default", "web", (), 0),)

    def move(taints=None, **seen):
        taker = {"nodes": "gpu[02-03]"} | ({"taints": taints} if taints else {})
        return site.preview(pools={"p": {"nodes": "gpu01"}, "q": taker}, **seen)

    tainted = site.pools | {"p": {"nodes": "gpu[01-02]", "taints": "a:NoExecute"}}
    adopting = {"p": {"nodes": "gpu02", "adopt": True}}
    return {
        "A move of a node with a volume": move(volumes=DATA),
        "A move over the giver's limit": site.preview(
            pools={"q": {"nodes": "gpu[02-03]"}, "p": {"nodes": "gpu01", "removal": {"max_nodes": 0}}}
        ),
        "A move under a pod that does not tolerate the taint": move(taints="q:NoSchedule", pods=(WEB,)),
        "A move that evicts against a budget": move(taints="q:NoExecute", pods=(WEB,), budgets=budgets),
        "A new taint that evicts against a budget": site.preview(pools=tainted, pods=(WEB,), budgets=budgets),
        "Adopting another stack's node": Site().beside("gpu02").preview(pools=adopting, pods=(WEB,)),
        "Adopting against allow_takeover": Site().beside("gpu02", allow_takeover=False).preview(pools=adopting),
        "Another stack has adopted a member": Site(p={"nodes": "gpu[01-02]"}).beside("gpu02").preview(),
        "A rename": site.preview(pools={"q": site.pools["q"], "r": site.pools["p"]}),
        "A rename that drops a node": site.preview(
            pools={"q": site.pools["q"], "r": {"nodes": "gpu01", "adopt": True}}
        ),
        "A deleted pool has a volume": site.preview(pools={"q": site.pools["q"]}, volumes=DATA),
        "A deleted pool has a node that is down": site.preview(pools={"q": site.pools["q"]}, down="gpu02"),
    }


def terms_and_limits():
    def limited(limits):
        return Site(SCOPE | {"limits": limits}).preview(pools={"p": GPUS | {"size": 3}})

    tomorrow = "2027-03-02T09:00Z"
    closed = BY_DAY | {"schedule": [of_terms.window("0 18 * * *", "10h", 3)]}
    full = Site().beside("gpu06", reason="x" * 1_000_000)
    return {
        "A window opens": Site(p=closed).preview(at=EVENING),
        "A window finds too few nodes": Site(p=closed).preview(at=EVENING, on=fleet(busy="gpu[01-04]")),
        "A window meets the floor": Site(SCOPE | {"limits": FLOOR}, p=closed).preview(at=EVENING),
        "A window opens while the control plane is down": Site(p=closed).preview(at=EVENING, down="svc1"),
        "A window is about to close": Site(p=BY_DAY).preview(at="2027-03-01T17:35Z"),
        "A window is about to close, and two nodes stay": Site(p=BY_DAY | {"size": 2}).preview(at="2027-03-01T17:00Z"),
        "A window closes on a volume": Site(p=BY_DAY).preview(at=EVENING, volumes=DATA),
        "A window closes in an outage": Site(p=BY_DAY).preview(at=EVENING, kubernetes=OUTAGE),
        "A loan is about to end, in Tokyo": Site(p=ENDING | {"timezone": "Asia/Tokyo"}).preview(),
        "A loan has ended": Site(p=ENDING).preview(at=tomorrow),
        "Under the floor": limited(FLOOR),
        "Under a floor in percent": limited({"batch_floor": {"gpu": "51%"}}),
        "Over the stack's nodes": limited({"stacks": {"*": {"nodes": 2}}}),
        "Over the stack's GPUs": limited({"stacks": {"*": {"gpus": 20}}}),
        "The owner record is full": full.preview(pools={"p": {"nodes": "gpu01"}}),
    }


def a_reason_that_names_a_node(monkeypatch):
    """No reason of this release names nodes, so this adds one."""
    site = Site(p=GPUS | {"size": 2})
    with monkeypatch.context() as patch:
        patch.setattr(reasons, "REASONS", [lambda _: reasons.GiveBack("expired", ["gpu01"])])
        return {"An automatic reason names a node": site.preview()}


def costs_to_batch():
    three = GPUS | {"size": 3, "at": MORNING}
    busy = replace(fleet(busy="gpu[01-06]"), free_at={"gpu01": of_batch.later(2), "gpu02": of_batch.later(30)})
    in_berlin = {"timezone": "Europe/Berlin", "until": "2027-04-01T00:00Z"}
    blocked, one = of_batch.blocked([(("gpu",), 5, 40)], fleet(**of_batch.DRAINED)), {"p": {"nodes": "gpu01"}}
    return {
        "Too few nodes, as some are reserved": pool(of_batch.reserved("gpu[01-04]"), **three, **in_berlin),
        "A named node is reserved": pool(of_batch.reserved("gpu01"), at=MORNING, nodes="gpu[01-02]"),
        "Sharing with a job": pool(fleet(busy="gpu01"), nodes="gpu01", busy_nodes="share"),
        "Waiting for jobs": pool(busy, busy_nodes="wait", until="2027-03-02T12:00Z", **three),
        "An old snapshot": pool(replace(busy, reservations=None, free_at=None), busy_nodes="wait", **three),
        "A waiting job no longer fits": shown(blocked.report, ""),
        "The queue cannot be read": Site().preview(pools=one, queue=lambda: None),
        "The queue may be hidden": Site().preview(pools=one, queue=lambda: Queue(may_be_partial=True)),
    }


def racks():
    racked = of_racks.fleet({"a": 4}, labels={"a2": {"in rack": "a", "row": "not/valid"}})
    two_racks = of_racks.fleet({"a": 1, "b": 1}, loose="z1")
    spread = plans.pool(two_racks, nodes="a1,b1").accepted
    refused = {titled(given): pool(racked, **GPUS | {"size": 1} | given) for given, *_ in of_racks.REFUSALS}
    warned = {titled(given): pool(racked, **GPUS, **given) for given in of_racks.WARNED_OF.values()}
    others = {
        "A value that no label can have": pool(racked, copy_labels="row", **GPUS),
        "A node in no rack": pool(two_racks, size=3, **of_racks.PACKED),
        "pack_by is added": pool(running(two_racks, HOME, spread), spread, size=2, **of_racks.PACKED),
    }
    return refused | warned | others


def test_pools(monkeypatch):
    bad_terms = {titled(edit): pool(at=MORNING, **BY_DAY | edit) for edit, *_ in of_terms.BAD_TERMS}
    automatic = terms_and_limits() | a_reason_that_names_a_node(monkeypatch)
    check("pools", choices() | moves_and_deletions() | automatic | costs_to_batch() | racks() | bad_terms)


def forbidden(_):
    raise KubernetesError("the kubeconfig may not list pods")


def test_fleet_check():
    site = of_sites.site
    sites = {title: site(**given) for title, (given, _, code) in of_sites.CASES.items() if code}
    for code, given in of_sites.KEEPERS.items():
        sites[f"leaving, and kept by {code}"] = site(dropped=["gpu01"], **given)
    well = site()
    one_more = replace(well.fleet.cluster, members=well.fleet.cluster.members | {"cpu1"})
    sites |= {
        "ended, within the grace": site(inputs=of_sites.ended(MINUTE)),
        "ended, and kept by a volume": site(inputs=of_sites.ended(HOUR), workloads=of_sites.VOLUME),
        "a member that no stack owns": replace(well, fleet=replace(well.fleet, cluster=one_more)),
        "a Node of no member": replace(
            well, kubernetes=replace(well.seen, nodes=well.seen.nodes | {"old": NodeObject()})
        ),
        "leaving, and its pods cannot be listed": replace(site(dropped=["gpu01"]), workloads=forbidden),
        "an outage": replace(well, kubernetes=OUTAGE),
    }
    found = {
        title: problems.find(holdings.list_holdings(with_cluster_on_record(each)), 15 * MINUTE)
        for title, each in sites.items()
    }
    check("fleet_check", {title: wording.shown(report, "fleet") for title, report in found.items()})


def with_cluster_on_record(observed):
    """Return the site with an entry for its cluster, without which no member counts as a stray."""
    if not observed.seen:
        return observed
    holder = Holder(kind="cluster", name=CLUSTER, resource=CLUSTER, stack="o/p/s", nodes=frozenset({"svc1"}))
    return observed.with_record(
        observed.record.edited(cluster=CLUSTER, holders=observed.record.holders | {CLUSTER: holder})
    )
