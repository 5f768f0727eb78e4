"""A saved plan and a term's boundary, with nothing but Pulumi."""

from support.engine import wiped

PROGRAM = """
    cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
    day = spur.NodePool(
        "day", cluster=cluster, partition="gpu", size=1, labels={{"revision": "{}"}},
        schedule=[{{"start": "0 8 * * *", "duration": "10h", "size": 3}}],
    )
"""


def test_a_saved_plan_holds_within_a_term_and_is_refused_across_its_end(running, engine):
    site = running()
    site.set_time("2027-03-01T09:00Z")
    stack = engine(site).program(PROGRAM.format("a"))
    stack.up()
    members = site.operator.members()

    for revision, changes in (("a", False), ("b", True)):
        site.set_time("2027-03-01T17:59Z")
        assert bool(stack.program(PROGRAM.format(revision)).steps("--save-plan", "plan.json")) == changes
        site.set_time("2027-03-01T18:00Z")
        assert "violates plan" in stack.fails("up", "--plan", "plan.json")
        assert (wiped(site), site.operator.members()) == (set(), members)

    site.set_time("2027-03-01T18:01Z")
    stack.preview("--save-plan", "plan.json")
    site.set_time("2027-03-02T07:30Z")
    stack.up("--plan", "plan.json")
    assert (len(wiped(site)), site.operator.members()) == (2, members - wiped(site))
