"""`pulumi-spur reconcile` on the real engine. tests/week has its rarer cases, and tests/provider its refusals."""

import shlex

from pulumi_spur_provider.plan.syntax import command
from support import kube, reconcile
from support.engine import wiped

PROGRAM = """
    cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
    loan = spur.NodePool("loan", cluster=cluster, partition="gpu", size=3, until="{until}")
    one_each = loan.members.apply(lambda members: len(members) or None)
    spur.Placement("serving", pools=[loan], services={{"model": {{"gpus": 8, "replicas": one_each}}}})

    class Note(pulumi.ComponentResource):
        def __init__(self, name):
            super().__init__("test:index:Note", name)

    Note("{note}")
"""
WAITS = 'pool "loan": gpu03 is leaving: its time is up, but disruption budget default/db allows 0 evictions'


def test_a_loan_ends_unattended_and_an_edit_is_never_applied(running, engine, tmp_path):
    site = running()
    site.set_time("2027-03-01T12:00Z")
    stack = engine(site).program(PROGRAM.format(until="2027-03-02T00:00Z", note="old"))
    stack.up()
    kube.pod(site, "primary", "gpu03", {"app": "db"})
    kube.budget(site, "db", {"app": "db"})
    site.set_time("2027-03-02T00:01Z")

    stack.program(PROGRAM.format(until="2027-03-09T00:00Z", note="old"))
    assert 'pool "loan": the program changes until.' in reconcile.run(stack, code=3)

    stack.program(PROGRAM.format(until="2027-03-02T00:00Z", note="new"))
    commands = tmp_path / "commands"
    # As ESC does, it sets a variable where `reconcile` cannot withhold it.
    script = f'export SPUR_SNAPSHOT=no-such-snapshot.json; printf "%s\\t" "$@" >>{shlex.quote(str(commands))}'
    said = reconcile.run(stack, PATH=reconcile.wrapped_pulumi(stack, f"{script}; echo >>{shlex.quote(str(commands))}"))
    read = [command.parse(line.split("\t")[:-1], {}) for line in commands.read_text().splitlines()]
    assert [(each.verb, each.doubt) for each in read if each.verb] == [("preview", None), ("up", None)]
    assert 'due: pool "loan": - gpu03 (leaving), - gpu[01-02] (to be wiped), because the loan has ended\n' in said
    assert f" applied what it could, and still waits: {WAITS}" in said.splitlines()[-1]
    assert 'for `pulumi up`: placement "serving", test:index:Note "new", test:index:Note "old".' in said
    assert 'as Pulumi leaves them out of no update: output "loan".' in said
    assert site.environment["SPUR_AUTH_TOKEN"] not in said
    assert (wiped(site), kube.is_cordoned(site, "gpu03")) == ({"gpu01", "gpu02"}, True)
    assert {urn.rpartition("::")[2] for urn in stack.urns() if ":Note:" in urn} == {"old"}

    assert f" made no update, and still waits: {WAITS}" in reconcile.run(stack).splitlines()[-1]
    assert reconcile.updates(stack) == ["succeeded"] * 2

    kube.budget(site, "db", {"app": "db"}, allowed=1)  # its operator has seen the cordon, and failed over
    assert reconcile.run(stack).endswith(" applied.\n")
    assert wiped(site) == {"gpu01", "gpu02", "gpu03"}
    assert reconcile.run(stack).endswith(" nothing is due.\n")
    assert reconcile.updates(stack) == ["succeeded"] * 3


def test_an_edit_that_was_cancelled_in_a_drain_is_not_finished(running, engine, eventually):
    program = """
        cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
        spur.NodePool("training", cluster=cluster, nodes="{}")
    """
    site = running()
    stack = engine(site).program(program.format("gpu[01-03]"))
    stack.up()
    reconcile.interrupt_in_a_drain(stack.program(program.format("gpu01")), site.nodes["gpu02"], eventually)
    assert reconcile.pending_deletes(stack) == ["training-removal"]
    assert 'error: pool "training": an edit dropped gpu03, and the update' in reconcile.run(stack, code=3)
    assert wiped(site) == {"gpu02"}
