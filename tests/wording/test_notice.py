"""What a preview, `fleet --check` and a pod's Event say of `removal.notice` and `removal.grace`."""

from plan.test_notice import BY_DAY, GRACE, NOTICE, UNTIL, Site, at
from pulumi_spur_provider.plan.nodes import notices
from pulumi_spur_provider.plan.status import problems
from support import plans, wording


def shown(run):
    return wording.shown(run.report, 'pool "p"')


def event(site):
    return notices.events(site.claims["p"], site.observe(token="p"))[0].message


def test_notice_and_grace():
    site = Site(UNTIL, **NOTICE, **GRACE).protect("w1").protect("w2", "bare")
    examples = {"The notice begins": shown(site.round_at("17:00")), "The Event": event(site)}
    examples["The loan ends"] = shown(site.round_at("18:00"))
    site.set_time(at("19:30"))
    examples["fleet --check"] = "\n".join(each.summary for each in problems.find(site.holdings(), 1800).warnings)
    site.may_delete_pods = False
    examples["The grace is over, and pods may not be deleted"] = shown(site.round_at("20:00"))
    site.may_delete_pods = True
    examples["The grace is over"] = shown(site.round_at("20:00"))

    site = Site(BY_DAY | {"timezone": "Europe/Berlin"}, notice="12h")
    site.add_pod("web", "w1")
    examples["The Event of a window, with no grace"] = event(site)
    site.round_at("18:00")
    examples["A notice that is longer than the window"] = shown(site.round_at("08:00", 2))
    examples["On a cluster"] = plans.cluster(nodes="svc1", removal=GRACE).error
    wording.check("notice", examples)
