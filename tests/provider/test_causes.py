"""An automatic step that cannot be made fails no update. tests/plan/test_causes.py says which steps are automatic."""

from support.stack import Stack

FLEET = {"nodes": {"s[1-2]": {}, "w[1-2]": {"labels": {"class": "gpu"}}, "w[3-4]": {}}}


def test_a_member_that_has_dropped_out_and_got_a_job_fails_no_update(stepped):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"selector": {"class": "gpu"}, "size": 2}})
    stack.up(preview=False)
    site.operator.remove("w1")
    site.operator.submit("w1")
    assert "too-few-nodes" in stack.up().warnings
    assert not stack.claim("p").effects.changes
