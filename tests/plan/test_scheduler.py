"""From a pod's manifest to where it can run."""

from random import Random

import pytest

from bench import scale_ins
from bench.scale_in_cases import App, Case, Node
from pulumi_spur_provider.kubernetes import decode_pods
from pulumi_spur_provider.plan.model.constraints import REQUIRED
from pulumi_spur_provider.plan.model.objects import Volume
from pulumi_spur_provider.plan.scheduling.hosting import Host
from pulumi_spur_provider.plan.scheduling.scheduler import Scheduler
from pulumi_spur_provider.plan.syntax.labels import HOSTNAME, ZONE, Requirement, Taint
from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes

GIB = 1 << 30
VOLUMES = [
    Volume("v1", "default/in-b", affinity=((Requirement(ZONE, "In", ("b",)),),)),
    Volume("v2", "default/labelled-b", zones=("b",)),
    Volume("v3", "default/in-c", zones=("c",)),
]


def host(name, slots=110, **more):
    return Host(
        name, {HOSTNAME: name, ZONE: name[0]}, allocatable={"cpu": 8000, "memory": 8 * GIB, "pods": slots}, **more
    )


HOSTS = [host("a1"), host("a2"), host("b1")]


def container(**requests):
    return {"resources": {"requests": requests}}


def pod(on="", app="web", namespace="default", requests=None, **spec):
    metadata = {"namespace": namespace, "name": app, "uid": "", "labels": {"app": app}}
    whole = {"nodeName": on, "containers": [container(**requests or {})]} | spec
    return decode_pods.pod({"metadata": metadata, "spec": whole})


def term(key, app="web", **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}} | more


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: terms}}}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: terms}}}


def spread(key, **more):
    return {"topologySpreadConstraints": [term(key, maxSkew=1, whenUnsatisfiable="DoNotSchedule") | more]}


def on_nodes(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def port(**more):
    return {"containers": [{"ports": [{"containerPort": 80, "hostPort": 80} | more]}]}


def claim(name):
    return {"volumes": [{"persistentVolumeClaim": {"claimName": name}}]}


def open_to(new, running, hosts=HOSTS):
    """Each host that is chosen is then made full, so that the next shows."""
    scheduler, found = Scheduler(hosts, running, VOLUMES), []
    while node := scheduler.choose(new, Random(0)):
        found.append(node)
        scheduler.bind(pod(app="filler", namespace="elsewhere"), node, times=110)
    return " ".join(sorted(found))


IN_A = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
FILTERS = {
    "anywhere": (pod(), [], "a1 a2 b1"),
    "a selector": (pod(nodeSelector={ZONE: "b"}), [], "b1"),
    "an empty term matches nothing": (pod(**on_nodes({}, IN_A)), [], "a1 a2"),
    "requests": (pod(requests={"cpu": "6"}), [pod("a1", requests={"cpu": "2001m"})], "a2 b1"),
    "a resource that no node has": (pod(requests={"example.org/fpga": "1"}), [], ""),
    "an overfull resource that it does not ask for": (pod(), [pod("a1", requests={"cpu": "9"})], "a1 a2 b1"),
    "a volume's affinity": (pod(**claim("in-b")), [], "b1"),
    "a volume's zone label": (pod(**claim("labelled-b")), [], "b1"),
    "a host port": (pod(**port()), [pod("a1", **port(hostIP="10.0.0.1")), pod("a2", **port(protocol="UDP"))], "a2 b1"),
    "another address": (pod(**port(hostIP="10.0.0.2")), [pod("a1", **port(hostIP="10.0.0.1"))], "a1 a2 b1"),
    "apart by node": (pod(**apart(term(HOSTNAME))), [pod("a1")], "a2 b1"),
    "apart by zone": (pod(**apart(term(ZONE))), [pod("a1")], "b1"),
    "apart by a label that no node has": (pod(**apart(term("rack"))), [pod("a1")], "a1 a2 b1"),
    "apart in its namespace alone": (pod(**apart(term(ZONE))), [pod("a1", namespace="x")], "a1 a2 b1"),
    "apart in all namespaces": (pod(**apart(term(ZONE, namespaceSelector={}))), [pod("a1", namespace="x")], "b1"),
    "another's anti-affinity": (pod(), [pod("a1", "db", **apart(term(ZONE)))], "b1"),
    "another's, in the same words": (
        pod(**apart(term(ZONE))),
        [pod("a1", "db", **apart(term(ZONE)))],
        "b1",
    ),
    "another's, in namespaces that cannot be told": (
        pod(),
        [pod("a1", "db", "x", **apart(term(ZONE, namespaceSelector={"matchLabels": {"team": "x"}})))],
        "b1",
    ),
    "near": (pod(**near(term(ZONE, "db"))), [pod("a1", "db")], "a1 a2"),
    "near what is not there": (pod(**near(term(ZONE, "db"))), [], ""),
    "the first of its kind": (pod(**near(term(ZONE))), [], "a1 a2 b1"),
    "spread": (pod(**spread(ZONE)), [pod("a1")], "b1"),
    "a spread that is only preferred": (
        pod(**spread(ZONE, whenUnsatisfiable="ScheduleAnyway")),
        [pod("a1")],
        "a1 a2 b1",
    ),
    "spread over the nodes that it selects": (pod(**spread(ZONE), **on_nodes(IN_A)), [pod("a1")], "a1 a2"),
    "or over all": (pod(**spread(ZONE, nodeAffinityPolicy="Ignore"), **on_nodes(IN_A)), [pod("a1")], ""),
    "an empty selector counts no pod": (pod(**spread(ZONE, labelSelector={})), [pod("a1"), pod("a2")], "a1 a2 b1"),
    "and still needs the label": (pod(**spread("rack", labelSelector={})), [], ""),
    "too few domains": (pod(**spread(ZONE, minDomains=3)), [pod("a1"), pod("b1")], ""),
}


@pytest.mark.parametrize(("new", "running", "expected"), FILTERS.values(), ids=FILTERS)
def test_filters(new, running, expected):
    assert open_to(new, running) == expected


@pytest.mark.parametrize(("manager", "expected"), [("kube-controller-manager", "a2"), ("kubelet", "a1 a2 b1")])
def test_a_node_name_in_the_template_binds_the_replacement(manager, expected):
    fields = [{"manager": manager, "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]
    metadata = {"namespace": "default", "name": "web", "uid": "", "managedFields": fields}
    assert (
        open_to(decode_pods.pod({"metadata": metadata, "spec": {"nodeName": "a2", "containers": []}}), []) == expected
    )


@pytest.mark.parametrize(
    ("asked", "in_use", "allocated", "pending", "counted"),
    [
        ("2", "2", "2", None, 2000),
        ("1", "4", "1", None, 4000),
        ("1", "500m", "3", None, 3000),
        ("6", "2", "2", "Deferred", 6000),
        ("64", "2", "2", "Infeasible", 2000),
    ],
)
@pytest.mark.parametrize("is_sidecar", [False, True])
def test_a_pod_that_is_being_resized(asked, in_use, allocated, pending, counted, is_sidecar):
    resized = {"name": "c"} | container(cpu=asked)
    report = {"name": "c", "allocatedResources": {"cpu": allocated}} | container(cpu=in_use)
    spec, status = {"containers": [resized]}, {"containerStatuses": [report]}
    if is_sidecar:
        spec = {"containers": [{"name": "main"}], "initContainers": [resized | {"restartPolicy": "Always"}]}
        status = {"initContainerStatuses": [report]}
    status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []
    metadata = {"namespace": "default", "name": "web", "uid": ""}
    assert decode_pods.pod({"metadata": metadata, "spec": spec, "status": status}).requests == (counted, 0, 0)


def test_taints_and_slots():
    hosts = [host("a1", taints=(Taint("gpu", "NoSchedule"),)), host("a2", 1), host("b1", unready="cordoned")]
    assert open_to(pod(), [pod("a2")], hosts) == ""
    assert open_to(pod(tolerations=[{"key": "gpu", "operator": "Exists"}]), [], hosts) == "a1 a2"


@pytest.mark.parametrize(
    ("new", "running", "reason"),
    [
        (pod(nodeSelector={"disk": "ssd"}), [], "no node is left with disk In (ssd)"),
        (pod(**claim("in-c")), [], "no node that it could use can reach claim default/in-c"),
        (pod(**apart(term(ZONE))), [pod("a1"), pod("b1")], f"its anti-affinity by {ZONE} rules out a[1-2],b1"),
        (
            pod(requests={"memory": "10Gi"}),
            [],
            "it needs 10Gi of memory, and the nearest fit, a1, is 2Gi of memory short",
        ),
        (
            pod(requests={"cpu": "6"}, **spread(ZONE)),
            [pod("a1"), pod("b1", "db", requests={"cpu": "4"})],
            f"it needs 6 CPU, and the nearest fit that its spread over {ZONE} allows, b1, is 2 CPU short",
        ),
    ],
)
def test_it_says_what_is_short(new, running, reason):
    assert Scheduler(HOSTS, running, VOLUMES).why_not(new) == reason


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container(cpu="1"), container(cpu="500m")], "overhead": {"cpu": "10m"}}, 1510),
        ({"containers": [container(cpu="1")], "initContainers": [container(cpu="3")]}, 3000),
        ({"initContainers": [container(cpu="1") | {"restartPolicy": "Always"}, container(cpu="3")]}, 4000),
        ({"containers": [container(cpu="1")], "resources": {"requests": {"cpu": "2"}}}, 2000),
        ({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}, 2000),
    ],
)
def test_what_a_pod_requests(spec, millicores):
    assert pod(**spec).requests == (millicores, 0, 0)


@pytest.mark.parametrize(
    "spec",
    [
        {"schedulerName": "volcano"},
        {"resourceClaims": [{"name": "gpu"}]},
        near(term(ZONE, namespaceSelector={"matchLabels": {"team": "x"}})),
    ],
)
def test_what_cannot_be_checked_is_known_to_be_so(spec):
    assert (len(pod(**spec).unchecked), pod().unchecked) == (1, ())


def test_the_real_scheduler_agrees_where_no_tie_decides(monkeypatch, eventually):
    """Three nodes of 8 CPUs, and the one in zone c goes. `make bench` has harder cases."""
    fits = {(6, 1000, "none"): True, (3, 6000, "none"): False, (3, 100, "apart"): False, (2, 100, "apart"): True}
    fits |= {(3, 100, "port"): False, (2, 100, "port"): True}
    cases = [
        Case(
            f"c{number}",
            tuple(Node(f"c{number}-{zone}", zone, 8000, 8192, 110, 0, True) for zone in "abc"),
            (App("web", replicas, millicores, 64, rule, "c"),),
            (f"c{number}-c",),
        )
        for number, (replicas, millicores, rule) in enumerate(fits)
    ]
    create = scale_ins._create

    def create_and_wait_until_bound(api, case):
        create(api, case)
        pods = f"/api/v1/namespaces/{case.name}/pods"
        eventually(lambda: sum("nodeName" in each["spec"] for each in api.list(pods)) == case.apps[0].replicas)

    monkeypatch.setattr(scale_ins, "_create", create_and_wait_until_bound)
    with LocalKubernetes(light_load=True) as kubernetes:
        # `play` waits until the scheduler has judged each pod. After these drains, its first answer is its last.
        outcomes = scale_ins.play(kubernetes.api, cases, quiet=0.2)
    assert [each.said_to_fit for each in outcomes] == [each.fitted for each in outcomes] == list(fits.values())
    assert [each.is_proved for each in outcomes] == list(fits.values())


def test_an_anti_affinity_that_is_bound_later_keeps_the_next_pod_away():
    scheduler = Scheduler(HOSTS, [], ())
    assert scheduler.fits(pod(), "a1")
    scheduler.bind(pod(app="db", **apart(term(HOSTNAME))), "a1")
    assert not scheduler.fits(pod(), "a1")


@pytest.mark.parametrize(
    ("metadata", "spec"),
    [
        ({"namespace": "other"}, {}),
        ({"labels": {"app": "web", "revision": "2"}}, {}),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, {}),
        ({}, {"nodeSelector": {ZONE: "b"}}),
        ({}, near(term(ZONE))),
        ({}, {"tolerations": [{"operator": "Exists"}]}),
        ({}, spread(HOSTNAME)),
        ({}, {"schedulerName": "volcano"}),
        ({}, {"resourceClaims": [{"name": "gpu"}]}),
        ({}, claim("data")),
        ({}, port()),
    ],
)
def test_a_pod_takes_nothing_from_the_replicas_that_it_is_listed_between(metadata, spec):
    usual = {
        "metadata": {"namespace": "default", "name": "web", "uid": "", "labels": {"app": "web", "revision": "1"}},
        "spec": {"containers": []} | spread(ZONE, matchLabelKeys=["revision"]),
    }
    listed = [usual, {"metadata": usual["metadata"] | metadata, "spec": usual["spec"] | spec}, usual]
    alone = [decode_pods.pod(each) for each in listed]
    assert alone[0] != alone[1]
    assert list(decode_pods.pods(listed)) == alone
