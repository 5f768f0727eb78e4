"""The annotation `due-back`, `removal.notice` and `removal.grace`, in whole updates with no I/O."""

from dataclasses import replace

import pytest

from pulumi_spur_provider.plan.membership import drift
from pulumi_spur_provider.plan.model.constraints import equal_to
from pulumi_spur_provider.plan.model.pods import Budget
from pulumi_spur_provider.plan.nodes import notices
from pulumi_spur_provider.plan.specs.specs import Removal
from pulumi_spur_provider.plan.status import blockers, problems
from pulumi_spur_provider.plan.status.holdings import list_holdings
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.hostlist import fold
from pulumi_spur_provider.plan.syntax.times import in_utc
from support import plans
from support.edits import EditedSite, alike

NOTICE, GRACE = {"notice": "1h"}, {"grace": "2h"}


def at(time, day=1):
    return f"2027-03-{day:02}T{time}:00Z"


def window(size, start=8, duration="10h"):
    return {"start": f"0 {start} * * *", "duration": duration, "size": size}


UNTIL = {"size": 2, "until": at("18:00")}
BY_DAY = {"size": 0, "schedule": [window(2)]}
MORE_BY_DAY = {"size": 2, "schedule": [window(4)]}
STAIRS = {"size": 1, "schedule": [window(3), window(2, 18, "20m")]}


class Site(EditedSite):
    may_delete_pods = True

    def __init__(self, terms, **removal):
        pool = {"partition": "work", "removal": removal} | terms
        super().__init__(alike("w[1-6]", gpus={"mi300x": 8}), {"p": pool}, at=at("09:00"))

    def observe(self, **fields):
        def workloads(policy):
            return replace(self.workloads(), may_drain=self.may_delete_pods or not policy.ignore_disruption_budgets)

        return replace(super().observe(**fields), workloads=workloads)

    def round_at(self, time, day=1):
        """Run `reconcile`. Another round must then have nothing to do, and `fleet` must agree with each Node."""
        self.set_time(at(time, day))
        run = self.round()
        assert not run.errors
        assert not self.round().is_update
        for name, node in self.holdings().nodes.items():
            if due_back := name in self.objects and self.objects[name].due_back:
                assert due_back == in_utc(node.entry.due_times.get(name, node.entry.due_back))
        return run

    def holdings(self):
        return list_holdings(self.observe())

    def protect(self, node, how="budget"):
        fields = {"bare": {"controller": None}, "annotation": {"protection": "karpenter.sh/do-not-disrupt"}}
        self.add_pod(f"on-{node}", node, labels={"app": how}, uid=node, **fields.get(how, {}))
        self.budgets = (Budget("default", "db", equal_to({"app": "budget"}), 0),)
        return self

    @property
    def cordoned(self):
        return fold(name for name, node in self.objects.items() if node.cordoned)

    @property
    def due_back(self):
        instants = {node.due_back for node in self.objects.values()} - {""}
        return {fold(name for name, node in self.objects.items() if node.due_back == when): when for when in instants}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"size": 2}, {}),
        (UNTIL, {"w[1-2]": at("18:00")}),
        ({"size": 2, "until": "2027-03-01T18:00+02:00"}, {"w[1-2]": at("16:00")}),
        (BY_DAY, {"w[1-2]": at("18:00")}),
        (BY_DAY | {"until": at("12:00")}, {"w[1-2]": at("12:00")}),
        ({"size": 0, "schedule": [window(2), window(2, 18, "2h")]}, {"w[1-2]": at("20:00")}),
        (MORE_BY_DAY | {"until": at("12:00", 9)}, {}),  # tonight takes two, and nobody knows which
        (BY_DAY | {"autoscale": {"max": 4}, "until": at("12:00", 9)}, {"w[1-2]": at("12:00", 9)}),
        ({"nodes": "svc2", "partition": None, "until": at("18:00")}, {}),  # it only loses its labels
    ],
)
def test_the_annotation(terms, expected):
    site = Site(terms)
    assert (site.due_back, site.round_at("09:30").is_update, site.is_settled) == (expected, False, True)


def test_the_annotation_follows_edits_and_is_repaired():
    site = Site(UNTIL)
    site.edit(until=at("20:00"))
    site.change("w1", due_back="soon")
    site.round_at("10:00")
    assert site.due_back == {"w[1-2]": at("20:00")}
    site.edit(until=None)
    assert (site.due_back, site.is_settled) == ({}, True)


def test_a_pool_that_an_earlier_release_applied_gets_the_annotation_in_one_update():
    site = Site(UNTIL)
    site.claims["p"] = site.claims["p"].model_copy(update={"due_back": None})
    site.change("w[1-2]", due_back="")
    assert site.up().notes["due-back"] == "w[1-2]"
    assert (site.due_back, site.is_settled) == ({"w[1-2]": at("18:00")}, True)


@pytest.mark.parametrize("taker", ["pool", "cluster"])
def test_a_node_that_moves_loses_its_annotation_and_its_notice(taker):
    site = Site(UNTIL, **NOTICE)
    site.round_at("17:00")
    site.pools["p"] |= {"size": 1, "exclude": "w1"}
    if taker == "pool":
        site.pools["q"] = {"nodes": "w1"}
    else:
        site.cluster["nodes"] = "svc[1-2],w1"
    site.up()
    assert (site.wiped, site.cordoned, site.due_back, site.is_settled) == (set(), "w2", {"w2": at("18:00")}, True)


def test_the_nodes_that_got_notice_are_the_ones_that_go():
    site = Site(MORE_BY_DAY, **NOTICE)
    site.add_pod("a", "w3")
    site.add_pod("b", "w4")
    assert not site.round_at("16:59").is_update
    assert site.round_at("17:00").notes["notice"] == site.cordoned == "w[1-2]"
    assert site.due_back == {"w[1-2]": at("18:00")}
    site.add_pod("a", "w1")
    site.add_pod("b", "w2")
    site.change("w4", ready=False)
    assert not site.round_at("17:30").is_update
    assert (site.round_at("18:00").wiped, site.cordoned, site.due_back) == ("w[1-2]", "", {})


def test_each_step_of_a_schedule_has_its_own_notice():
    site = Site(STAIRS, **NOTICE)
    site.round_at("17:00")
    site.round_at("17:20")
    assert site.due_back == {"w3": at("18:00"), "w2": at("18:20")}
    site.add_pod("a", "w3")
    assert (site.round_at("18:00").wiped, site.round_at("18:20").wiped) == ("w3", "w2")


@pytest.mark.parametrize("edit", [{"until": at("18:00", 2)}, {"until": None}, {"removal": {}}])
def test_only_our_cordon_is_lifted(edit):
    site = Site(UNTIL, **NOTICE)
    site.change("w1", cordoned=True)
    site.round_at("17:00")
    assert site.cordoned == "w[1-2]"
    site.edit(**edit)
    assert (site.cordoned, site.is_settled) == ("w1", True)


def test_a_lifted_cordon_is_put_back():
    site = Site(UNTIL, **NOTICE)
    site.round_at("17:00")
    site.change("w1", cordoned=False)
    site.round_at("17:10")
    assert site.cordoned == "w[1-2]"


def test_a_notice_ends_if_no_round_came_before_the_window_opened_again():
    site = Site(BY_DAY, **NOTICE)
    site.round_at("17:00")
    site.round_at("09:00", 2)
    assert (site.cordoned, site.due_back) == ("", {"w[1-2]": at("18:00", 2)})


def test_a_notice_that_is_longer_than_the_loan_warns():
    site = Site(BY_DAY, notice="12h")
    site.round_at("18:00")
    assert site.round_at("08:00", 2).warnings["joins-under-notice"] == "w[1-2]"


def test_upkeep_and_fleet_leave_a_notice_alone():
    upkeep = {"autoscale": {"max": 6, "spare": 1}, "repair": {"after": "1m", "replace_drained": True}}
    site = Site(UNTIL | upkeep, **NOTICE)
    site.round_at("17:00")
    site.scale(3)
    site.round_at("17:10")
    site.round_at("17:50")
    assert (site.members(), site.cordoned, len(site.pending)) == ("w[1-2]", "w[1-2]", 3)
    assert problems.find(site.holdings(), 60).errors == []


def test_another_pool_grows_for_the_pods_of_one_that_has_notice():
    site = Site(UNTIL | {"autoscale": {"max": 6}}, **NOTICE)
    site.edit("q", partition="work", size=0, autoscale={"max": 6})
    site.round_at("17:00")
    site.scale(1, pool=None)
    site.set_time(at("17:10"))
    site.round()
    assert (site.members(), site.members("q")) == ("w[1-2]", "w3")


def test_a_node_that_a_volume_keeps_takes_pods_again_as_without_notice():
    site = Site(UNTIL, **NOTICE).protect("w2")
    site.add_volume("w1")
    site.round_at("17:00")
    site.round_at("18:05")
    assert (site.cordoned, site.objects["w2"].marks.draining, site.due_back) == ("w2", True, {"w[1-2]": at("18:00")})


def test_a_pods_event_is_the_same_before_and_after_the_end():
    site = Site(UNTIL, **NOTICE, **GRACE).protect("w1")
    found = []
    for time in ("16:00", "17:00", "18:30"):
        site.round_at(time)
        found.append(notices.events(site.claims["p"], site.observe(token="p")))
    assert (found[0], len(found[1]), found[2]) == ([], 1, found[1])


@pytest.mark.parametrize("first_round", ["18:00", "19:30", None])
@pytest.mark.parametrize("terms", [UNTIL, BY_DAY])
@pytest.mark.parametrize("how", ["budget", "bare", "annotation"])
def test_grace_counts_from_the_term(how, terms, first_round):
    site = Site(terms, **GRACE).protect("w1", how)
    if first_round:
        assert site.round_at(first_round).warnings["node-leaving"] == "w1"
        assert not site.round_at("19:59").is_update
    for time, is_kept in (("19:59", True), ("20:00", False)):
        site.set_time(at(time))
        assert bool(blockers.of_nodes([site.holdings().nodes["w1"]], site.observe())["w1"]) == is_kept
    assert (site.round_at("20:00").warnings["grace-over"], site.wiped) == ("w1", {"w1", "w2"})


def test_without_grace_it_waits():
    site = Site(UNTIL, **NOTICE).protect("w1")
    assert site.round_at("18:00", 30).warnings["node-leaving"] == "w1"


def test_volumes_and_jobs_outlast_the_grace():
    site = Site(UNTIL, **GRACE).protect("w1").protect("w2")
    site.add_volume("w1")
    site.run_jobs("w2")
    run = site.round_at("23:00")
    assert (run.warnings["node-leaving"], "grace-over" in run.warnings, site.wiped) == ("w[1-2]", False, set())


def test_without_the_right_to_delete_pods_only_protected_nodes_wait():
    site = Site(UNTIL, **GRACE).protect("w1")
    site.add_pod("web", "w2")
    site.may_delete_pods = False
    run = site.round_at("23:00")
    assert (run.warnings["node-leaving"], run.wiped, "grace-over" in run.warnings) == ("w1", "w2", False)


def assert_w1_goes_at(site, just_before, time, day=1):
    site.round_at(just_before, day)
    assert "w1" not in site.wiped
    site.round_at(time, day)
    assert "w1" in site.wiped


@pytest.mark.parametrize(
    ("terms", "edited_at", "edit", "ends"),
    [
        (UNTIL, "12:00", {"until": at("01:00")}, ("13:59", "14:00")),
        (BY_DAY, "12:00", {"schedule": [window(2, 1, "1h")]}, ("13:59", "14:00")),
        (UNTIL, "19:30", {"until": at("19:00")}, ("21:29", "21:30")),
        (UNTIL, "19:30", {"until": at("21:00")}, ("22:59", "23:00")),
        (UNTIL, "19:30", {"reason": "no term changes"}, ("19:59", "20:00")),
        (UNTIL, "19:30", {"removal": {"grace": "3h"}}, ("20:59", "21:00")),
    ],
)
def test_no_edit_of_a_term_shortens_the_grace(terms, edited_at, edit, ends):
    site = Site(terms, **GRACE).protect("w1")
    site.round_at(edited_at)
    site.edit(**edit)
    assert_w1_goes_at(site, *ends)


def test_an_edit_that_was_stored_and_never_applied_starts_no_grace():
    site = Site(UNTIL, **GRACE).protect("w1")
    site.pools["p"]["until"] = at("10:00")
    site.claims = site.preview().claims
    site.round_at("15:00")
    assert_w1_goes_at(site, "16:59", "17:00")


@pytest.mark.parametrize("has_a_round_by_day", [True, False])
def test_a_window_that_opens_again_starts_the_grace_anew(has_a_round_by_day):
    site = Site(BY_DAY, **GRACE).protect("w1")
    site.round_at("18:00")
    if has_a_round_by_day:
        site.round_at("09:00", 2)
    site.round_at("18:30", 2)
    assert_w1_goes_at(site, "19:59", "20:00", 2)


def test_of_windows_that_follow_one_another_the_last_counts():
    site = Site({"size": 0, "schedule": [window(2), window(1, 18, "3h")]}, **GRACE).protect("w1").protect("w2")
    assert_w1_goes_at(site, "22:59", "23:00")


@pytest.mark.parametrize("edit", [{"size": 1, "until": None}, {"size": 1, "until": at("18:00", 9)}])
def test_a_node_whose_term_is_gone_has_no_grace(edit):
    site = Site(UNTIL, **GRACE).protect("w1").protect("w2")
    site.round_at("18:00")
    site.edit(**edit)
    site.round_at("18:00", 2)
    assert (site.wiped, "w2" in site.due_back, site.states()["w2"]) == (set(), False, "leaving")


def test_an_edit_of_the_size_has_no_grace():
    site = Site(UNTIL | {"until": at("18:00", 9)}, grace="1s").protect("w1").protect("w2")
    site.pools["p"]["size"] = 1
    assert site.refusal().errors["disruption-budget"] == "w2"


def test_a_cluster_refuses_both_and_a_pool_with_no_term_accepts_them():
    assert all("only-for-pools" in plans.cluster(nodes="svc1", removal=each).errors for each in (NOTICE, GRACE))
    assert not plans.pool(nodes="cpu1", removal=NOTICE | GRACE).warning


def test_a_pool_without_them_records_no_input_that_release_0_2_lacks():
    site = Site(UNTIL, max_nodes=3)
    assert site.record.details.holders["p"].inputs["removal"] == {"max_nodes": 3}
    assert not {"notice", "grace"} & Removal(notice="1h", grace="1h").as_abandoned().keys()


def test_a_smaller_size_just_after_a_window_is_an_edit_with_no_grace():
    site = Site(MORE_BY_DAY, **GRACE)
    for number in range(1, 5):
        site.protect(f"w{number}")
    site.set_time(at("18:05"))
    site.pools["p"]["size"] = 0
    assert site.refusal().errors.keys() == {"disruption-budget"}


def test_a_clock_that_is_set_back_does_not_end_a_grace_early():
    site = Site(UNTIL, **GRACE).protect("w1")
    site.set_time(at("12:00"))
    site.edit(until=at("01:00"))
    for time in ("10:00", "12:05"):
        site.round_at(time)
    assert "w1" not in site.wiped
    site.round_at("14:01")
    assert "w1" in site.wiped


def test_no_node_goes_sooner_than_its_notice_said():
    site = Site(STAIRS, **NOTICE)
    site.round_at("17:20")
    first, second = sorted(site.due_back, key=site.due_back.get)
    site.edit(exclude=first)
    assert site.due_back[second] == at("18:20")
    site.round_at("18:00")
    assert second not in site.wiped


def test_a_node_under_notice_is_no_room_for_evicted_pods():
    site = Site({"nodes": "w[1-2]", "partition": None, "until": at("18:00")}, **NOTICE)
    site.add_pod("web", "w1", affinity=(equal_to({"pulumi-spur/pool": "p"}),))
    site.round_at("17:00")
    site.pools["p"]["nodes"] = "w2"
    assert "pods-pending" in site.preview().warnings


def test_a_node_that_repair_dropped_does_not_outlast_the_loan():
    site = Site(UNTIL | {"repair": True}, **GRACE).protect("w1")
    site.change("w1", ready=False)
    for time in ("10:00", "10:35", "18:00"):
        site.round_at(time)
    assert (site.claims["p"].releasing["w1"].dropped_for, site.due_back) == ("unhealthy", {"w1": at("18:00")})
    site.round_at("20:01")
    assert "w1" in site.wiped


@pytest.mark.parametrize("how", ["budget", "bare", "annotation"])
def test_nobody_is_called_for_pods_that_are_within_their_grace(how):
    site = Site(UNTIL, **GRACE).protect("w1", how)
    site.round_at("18:00")
    for time, errors in (("20:29", set()), ("20:31", {"loan-overdue"})):
        site.set_time(at(time))
        assert {each.code for each in problems.find(site.holdings(), 1800).errors} == errors


@pytest.mark.parametrize("budget_recovers", [True, False])
def test_a_leaving_node_that_can_go_at_last_is_no_drift(budget_recovers):
    site = Site(UNTIL, **GRACE).protect("w1")
    assert site.round_at("18:00").wiped == "w2"
    if budget_recovers:
        site.budgets = ()
    run = site.round_at("19:00" if budget_recovers else "20:00")
    assert (run.wiped, run.claims["p"].effects.repairs) == ("w1", ())


@pytest.mark.parametrize(("by_hand", "warned"), [({}, []), ({"labels": {}}, ["drift"])])
def test_the_cordon_of_a_node_that_is_due_back_is_no_drift(by_hand, warned):
    site = Site({"size": 1, "schedule": [window(2)]}).protect("w1").protect("w2")
    site.change("w1", **by_hand)
    site.set_time(at("18:00"))
    claim = site.plan(is_unattended=True).claims["p"]
    drift.announce_repairs(claim, site.observe(token="p"), report := Report())
    assert ([each.code for each in report.notes], [each.code for each in report.warnings]) == (["routine-step"], warned)
