"""`pulumi-spur reconcile` on the real engine. tests/week has its rarer cases, and tests/cli its verdicts."""

from support import reconcile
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


def test_a_loan_ends_unattended_and_an_edit_is_never_applied(running, engine):
    site = running()
    site.set_time("2027-03-01T12:00Z")
    stack = engine(site).program(PROGRAM.format(until="2027-03-02T00:00Z", note="old"))
    stack.up()
    site.set_time("2027-03-02T00:01Z")

    stack.program(PROGRAM.format(until="2027-03-09T00:00Z", note="old"))
    assert 'pool "loan": the program changes until.' in reconcile.run(stack, code=3)

    stack.program(PROGRAM.format(until="2027-03-02T00:00Z", note="new"))
    said = reconcile.run(stack, SPUR_SNAPSHOT="no-such-snapshot.json")
    assert 'due: pool "loan": - gpu[01-03] (to be wiped), as expired\n' in said
    assert 'for `pulumi up`: placement "serving", test:index:Note "new", test:index:Note "old".' in said
    assert 'as Pulumi leaves them out of no update: output "loan".' in said
    assert site.environment["SPUR_AUTH_TOKEN"] not in said
    assert wiped(site) == {"gpu01", "gpu02", "gpu03"}
    assert {urn.rpartition("::")[2] for urn in stack.urns() if ":Note:" in urn} == {"old"}

    assert reconcile.run(stack).endswith(" nothing is due.\n")
    assert reconcile.updates(stack) == ["succeeded", "succeeded"]
