import csv
import io
import json
from datetime import datetime
from xml.etree import ElementTree

import grpc
import pytest
from click.testing import CliRunner

from pulumi_spur._cli import dates, main, tables
from pulumi_spur_provider.kubernetes import history, record
from pulumi_spur_provider.plan.syntax import times
from pulumi_spur_sandbox.sandbox import Refusal
from support import kube, roles
from support.stack import Stack

FLEET = {"nodes": {"s[1-2]": {}, "gpu[1-3]": {"gpus": 8}}}
NOW = times.moment("2027-04-14T15:30+02:00")  # a Wednesday


def run(site, *arguments):
    return CliRunner().invoke(main, arguments, env=site.environment, catch_exceptions=False)


def rows(site, *arguments, keys):
    result = run(site, *arguments, "--format=json")
    assert (result.exit_code, result.stderr) == (0, "")
    return [tuple(row[key] for key in keys.split()) for row in json.loads(result.stdout)]


def test_two_stacks_are_told_what_they_borrowed_in_march_and_who_had_a_node(stepped, tmp_path):
    site = stepped(FLEET)
    site.set_time("2027-02-28T00:00Z")
    cluster = {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, kube.ROLE)}
    training = {"nodes": "gpu[1-2]", "reason": "=1+1", "until": "2027-03-03T00:00Z"}
    platform = Stack(site, cluster, {"training": training}, name="platform")
    platform.up(preview=False)
    site.set_time("2027-03-02T00:00Z")
    team = Stack(site, None, {"serving": {"nodes": "gpu2", "adopt": True}}, name="team")
    team.up(preview=False)
    site.set_time("2027-03-03T00:00Z")
    platform.up(preview=False)
    site.set_time("2027-04-02T00:00Z")
    team.destroy()

    assert rows(site, "history", "--nodes=gpu[1-2]", keys="node action cause why stack pool gpus") == [
        ("gpu1", "lend", "edit", "reselected", "platform", "training", 8),
        ("gpu2", "lend", "edit", "reselected", "platform", "training", 8),
        ("gpu2", "move", "edit", "reselected", "team", "serving", 8),
        ("gpu1", "return", "automatic", "expired", "platform", "training", 8),
        ("gpu2", "return", "edit", "pool deleted", "team", "serving", 8),
    ]
    march = ("usage", "--since=March", "--until=April")
    found = rows(site, *march, keys="stack pool node_hours gpu_hours")
    expected = [("platform", None, 2 * 744, 0), ("platform", "training", 72, 576), ("team", "serving", 720, 5760)]
    assert found == [pytest.approx(row, abs=0.1) for row in expected]
    assert rows(site, *march, "--by=stack", keys="stack pool node_hours")[0] == pytest.approx(
        ("platform", None, 1560), abs=0.1
    )

    text = run(site, "history", "--nodes", "gpu[1-2]", "--since", "10 March").stdout
    assert text.splitlines()[1].endswith("no stack had gpu1.")
    assert "has nothing before" in run(site, "usage", "--until=January").stderr
    assert "pool serving of team had gpu2, since Tue 2027-03-02 00:00 UTC" in text.splitlines()[0]
    sheet = csv.DictReader(io.StringIO(run(site, *march, "--format=csv", f"--picture={tmp_path}/a.svg").stdout))
    assert [row["reason"] for row in sheet] == ["", "'=1+1", ""]
    labels = [each.text for each in ElementTree.parse(tmp_path / "a.svg").findall(".//{*}text")]
    assert {"team: serving", "720.0 node-hours", "Mon 03-08"} <= set(labels)
    assert history.recent_in(site.kubernetes.api.get(record.PATH)).entries == ()

    assert run(site, "usage", "--since=March", "--until=March").exit_code == 2
    assert "history of its loans goes with it" in platform.destroy().text
    assert "no cluster is running" in run(site, "history").stderr


def test_a_role_that_may_not_keep_the_history_warns_and_loses_nothing_yet(stepped):
    site = stepped(FLEET)
    kubeconfig = kube.with_role(site, roles.without_the_history())
    stack = Stack(site, {"nodes": "s[1-2]", "kubeconfig": kubeconfig}, {"p": {"nodes": "gpu1"}})
    assert "could not store the history" in stack.up(preview=False).text
    assert rows(site, "history", keys="node") == [("s1",), ("s2",), ("gpu1",)]
    refused = run(site, "history", "--kubeconfig", kubeconfig)
    assert (refused.exit_code, "rbac.yaml" in refused.stderr) == (1, True)

    site.kubernetes.api.patch(record.PATH, {"data": {history.RECENT_KEY: '{"format": 2}'}})
    stack.pools["p"]["size"] = 0
    assert "adds nothing to the history" in stack.up(preview=False).text
    assert site.operator.members() == {"s1", "s2"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(each, "2027-03-01T00:00+01:00") for each in ("2027-03-01", "2027/3/1", "2027-03", " March ", "mar 2027")],
        *[(each, "2027-03-01T00:00+01:00") for each in ("1 March", "March 1st, 2027", "last month")],
        *[(each, "2027-04-13T00:00+02:00") for each in ("yesterday", "last Tuesday", "13/04/2027", "4/13/2027")],
        *[
            (each, "2027-03-01T08:00Z")
            for each in ("2027-03-01T08:00Z", "2027-03-01 09:00", "Mon 2027-03-01 09:00 CET")
        ],
        *[(each, "2027-04-07T15:30+02:00") for each in ("7d", "7 days", "a week ago", "168h")],
        ("-7d", "2027-04-07T15:30+02:00"),
        ("1.5 days ago", "2027-04-13T03:30+02:00"),
        ("1y", "2026-04-14T15:30+02:00"),
        ("2027-03-01Z", "2027-03-01T00:00Z"),
        ("2027-03-01 10:00 +02:00", "2027-03-01T08:00Z"),
        ("May", "2026-05-01T00:00+02:00"),
        ("2027", "2027-01-01T00:00+01:00"),
        ("today", "2027-04-14T00:00+02:00"),
        ("this week", "2027-04-12T00:00+02:00"),
        ("14:00", "2027-04-14T14:00+02:00"),
        ("Tuesday 2pm", "2027-04-13T14:00+02:00"),
        ("now", "2027-04-14T15:30+02:00"),
    ],
)
def test_dates_as_people_type_them(typed, meant):
    assert times.in_iso(dates.read(typed, NOW, "Europe/Berlin")) == times.in_iso(times.moment(times.instant(meant)))


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("03/04/2027", "could be 2027-03-04 or 2027-04-03"),
        *[(each, "is a number") for each in ("12", "30", "90")],
        ("3m", "minutes or months"),
        ("27-03-01", "four digits"),
        ("2027-03-01 08:00 IST", "by its letters"),
        *[(each, "is not a date") for each in ("", "soon", "2027-02-30", "2027-13-01", "0001-01-01")],
    ],
)
def test_a_date_that_is_wrong_or_ambiguous_is_refused(typed, problem):
    with pytest.raises(ValueError, match=problem):
        dates.read(typed, NOW, "UTC")


def test_an_end_with_no_year_comes_after_the_start():
    april = dates.read("April", NOW, "UTC")
    assert times.in_iso(dates.read("May", NOW, "UTC", after=april)) == "2027-05-01T00:00:00+00:00"


@pytest.mark.parametrize(
    ("since", "until"), [("3d", "7d"), ("April", "March"), ("10 March", "5 March"), ("Tue", "Mon")]
)
def test_dates_in_the_wrong_order_stay_so(since, until):
    start = dates.read(since, NOW, "UTC")
    assert dates.read(until, NOW, "UTC", after=start) < start


def test_the_write_after_a_wipe_does_not_need_the_controllers_time(stepped):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "gpu1"}})
    stack.up(preview=False)

    def refuse(method, request, proceed):
        if method == "Ping" and site.nodes["gpu1"].wipes:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "no leader")
        return proceed()

    site.intercept, stack.pools["p"]["size"] = refuse, 0
    stack.up(preview=False)
    assert history.read(site.kubernetes.api).entries[-1].action == "return"


def test_on_the_31st_a_shorter_month_is_still_itself():
    now = int(datetime.fromisoformat("2027-03-31T12:00+00:00").timestamp())
    assert {times.in_iso(dates.read(each, now, "UTC"))[:10] for each in ("February", "last month")} == {"2027-02-01"}


@pytest.mark.parametrize("text", ["=1+1", " +1", "-2+3", "@SUM(A1)", "\t=1", "\r\n=1"])
def test_no_text_is_a_formula_in_a_spreadsheet(text):
    assert tables.as_csv(["a", "b"], [{"a": text, "b": 1.5}]) == f'a,b\r\n"\'{text.strip()}",1.5\r\n'.encode()


def test_a_spreadsheet_is_told_the_encoding_of_text_that_needs_it():
    assert tables.as_csv(["a"], [{"a": 'Zoë, "x"'}]) == '\ufeffa\r\n"Zoë, ""x"""\r\n'.encode()
