"""The refusals and the `due:` lines of `pulumi-spur reconcile`, as the providers word them."""

from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.resources import unattended
from support import plans, wording

DAY = {
    "partition": "gpu",
    "size": 1,
    "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 3}],
    "removal": {"allow_volume_loss": True},
}
NOON, NIGHT = "2027-03-01T12:00Z", "2027-03-01T20:00Z"


def said(function, *arguments, subject='pool "day"'):
    function(*arguments, report := Report())
    return wording.shown(report, subject)


def test_wording():
    day = plans.pool(at=NOON, **DAY).accepted
    running = plans.running(plans.fleet(), plans.HOME, day)
    night = plans.pool(running, day, at=NIGHT, **DAY).accepted
    labelled = plans.pool(running, day, at=NOON, **DAY, labels={"team": "a"}).accepted
    started = plans.cluster(nodes="svc[1-2]").accepted
    examples = {
        "A window has closed": said(unattended.announce_work, night, day),
        "An edit that was never applied": said(unattended.refuse_changed_inputs, ["size", "removal"]),
        "An input that another resource feeds": unattended.NOT_KNOWN,
        "An edit that did not finish": said(unattended.refuse_an_unfinished_claim, labelled, day),
        "An edit whose removal never began": unattended.unfinished_removal(["gpu02", "gpu03"]),
        "A cluster that is down": said(unattended.refuse_a_start, started, subject='cluster "platform"'),
    }
    wording.check("reconcile", examples)
