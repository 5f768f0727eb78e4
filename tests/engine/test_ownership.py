"""A node has one owner, and no edit destroys a cluster by accident: promises 6 and 7."""

import threading

from support import kube
from support.engine import changes, said, wiped
from support.stack import Stack

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")\n'
VISITOR = 'cluster = spur.ScopedK0sCluster.get("shared")\n'


def test_two_stacks_race_for_a_node_and_the_cluster_will_not_go_with_their_pools(running, engine):
    site = running()
    platform = engine(site).program(CLUSTER, 'spur.NodePool("own", cluster=cluster, nodes="cpu01")')
    platform.up()
    pool = 'pool = spur.NodePool("mine", cluster=cluster, partition="gpu", size=1)'
    teams = [engine(site, stack=name).program(VISITOR, pool) for name in ("red", "blue")]

    both_have_planned, first_reads = threading.Barrier(2, timeout=120), threading.Semaphore(2)

    def hold(method, request, proceed):
        if method == "GetNodes" and request.nodelist and first_reads.acquire(blocking=False):  # of each apply
            both_have_planned.wait()
        return proceed()

    site.intercept = hold
    processes = [team.start_up() for team in teams]
    outputs = ["", ""]
    codes = [
        process.follow(lambda text, i=i: outputs.__setitem__(i, outputs[i] + text))
        for i, process in enumerate(processes)
    ]
    site.intercept = None
    assert sorted(map(bool, codes)) == [False, True]
    loser = 0 if codes[0] else 1
    assert 'gpu01 is now in pool "mine" of stack' in outputs[loser]
    teams[loser].up()
    assert [list(team.states("pool")) for team in (teams[1 - loser], teams[loser])] == [["gpu01"], ["gpu02"]]

    before = platform.urn("own-claim")
    assert "cannot be taken down while it holds" in platform.fails("destroy")
    assert before in platform.urns()
    teams[loser].destroy()
    assert wiped(site) == {"gpu02"}


def test_a_rename_is_refused_or_wipes_nothing(running, engine):
    site = running()

    def program(cluster, pool, cluster_inputs="", pool_inputs=""):
        return stack.program(
            f'cluster = spur.ScopedK0sCluster("{cluster}", nodes="svc[1-2]", {cluster_inputs})',
            f'pool = spur.NodePool("{pool}", cluster=cluster, partition="gpu", size=2, {pool_inputs})',
        )

    stack = engine(site)
    program("one", "training").up()
    site.calls.clear()
    assert "alias" in said(program("two", "training").fails("up", "--continue-on-error"), "cluster-mismatch")
    assert '"training"' in said(program("one", "learning").fails("up", "--continue-on-error"), "rename-without-alias")
    program("one", "learning", pool_inputs='opts=pulumi.ResourceOptions(aliases=[pulumi.Alias(name="training")])').up()
    assert kube.labels(site, "gpu01")["pulumi-spur/pool"] == "learning"
    program("two", "teaching", "adopt=True", "adopt=True").up()
    assert changes(site) == []
    assert {name: owner[1] for name, owner in kube.owners(site).items()} == {
        "svc1": "two",
        "svc2": "two",
        "gpu01": "teaching",
        "gpu02": "teaching",
    }
    stack.settled()
    stack.destroy()
    assert site.operator.members() == {"svc1", "svc2"}, "an adopted cluster is retained, and its pools are not"


def test_target_and_replace_wipe_only_what_the_program_drops(running, engine):
    site = running()
    pools = """
        first = spur.NodePool("first", cluster=cluster, nodes="{}")
        second = spur.NodePool("second", cluster=cluster, nodes="{}")
    """
    stack = engine(site).program(CLUSTER, pools.format("gpu01", "gpu[02-03]"))
    stack.up()
    site.calls.clear()
    urns = {urn.rpartition("::")[2]: urn for urn in stack.urns()}
    stack.up("--replace", urns["platform-membership"], "--replace", urns["first-claim"])
    stack.up("--target-replace", urns["second-claim"])
    stack.up("--target-replace", urns["platform-membership"])
    stack.program(CLUSTER, pools.format("gpu[01-02]", "gpu03"))
    assert "second: - gpu02 (to pool first, not wiped)" in stack.up("--target", "**second*")
    stack.up()
    assert (changes(site), kube.owners(site)["gpu02"][1]) == ([], "first")
    stack.destroy("--target", "**first*")
    assert site.operator.members() == {"svc1", "svc2", "gpu03"}


def test_the_program_is_planned_as_a_whole_whatever_its_references_and_outputs(running, engine):
    site = running()
    Stack(site, {"nodes": "svc[1-2]"}).up(preview=False)
    team = engine(site, stack="team")
    program = """
        one, two = spur.ScopedK0sCluster.get("one"), spur.ScopedK0sCluster.get("two")
        a = spur.NodePool("{a}", cluster=one, partition="gpu", size=pulumi.Output.from_input({size}))
        b = spur.NodePool("b", cluster=two, partition="gpu", size=2)
        rest = spur.NodePool("rest", cluster=two, partition="gpu", exclude=a.hostlist, size=0)
    """
    team.program(program.format(a="a", size=2)).up()
    assert (list(team.states("a")), list(team.states("b"))) == (["gpu01", "gpu02"], ["gpu03", "gpu04"])
    team.run("stack", "rename", "renamed")
    team.environment["PULUMI_STACK"] = "renamed"
    assert 'pool "a"' in said(team.program(program.format(a="c", size=2)).fails("preview"), "rename-without-alias")
    assert wiped(site) == set()


def test_a_rebuild_takes_a_saved_plan_and_workloads_follow(running, engine):
    site = running()
    rest = """
        import pulumi_kubernetes as k8s
        spur.NodePool("p", cluster=cluster, nodes="gpu01")
        options = pulumi.ResourceOptions(provider=cluster.kubernetes_provider)
        k8s.core.v1.ConfigMap("c", metadata={"name": "c", "namespace": "default"}, opts=options)
    """
    cluster = (
        'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", control_plane_nodes="{}", allow_rebuild="{}")'
    )
    stack = engine(site).program(cluster.format("svc1", ""), rest)
    stack.up()
    site.calls.clear()
    stack.program(cluster.format("svc2", "svc1"), rest).preview("--save-plan", "plan.json")
    stack.up("--plan", "plan.json")
    assert changes(site) == [("ClusterDown", ""), ("ClusterUp", "svc[1-2]"), ("ClusterAddNodes", "gpu01")]
    stack.up("--refresh")
    assert site.kubernetes.api.get("/api/v1/namespaces/default/configmaps/c")
    assert kube.labels(site, "gpu01")["pulumi-spur/pool"] == "p"
