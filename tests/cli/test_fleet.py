import json
import re
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from support import kube
from support.stack import PlanRefused, Stack


def fleet(site, *flags):
    return CliRunner().invoke(main, ["fleet", *flags], env=site.environment, catch_exceptions=False)


def as_the_jobs_user(site):
    """Spur shows a token's holder only their own jobs."""
    site.environment["SPUR_AUTH_TOKEN"] = site.token("nobody")


def rows(result):
    assert result.exit_code == 0, result.output
    return [re.split(r"  +", line) for line in result.stdout.split("\n\n")[1].splitlines()[1:]]


def test_it_shows_who_holds_each_node(stepped):
    site = stepped()
    Stack(site, {"nodes": "svc[1-2]"}, {"training": {"nodes": "gpu[01,04]"}}).up(preview=False)
    site.operator.add("cpu09")
    site.tick(4)
    site.operator.drain("gpu09", "bad DIMM")
    job = site.operator.submit("gpu08", "tune", "nobody")
    site.operator.submit("gpu07", "private", "daemon")
    as_the_jobs_user(site)
    result = fleet(site, "--kubeconfig", site.environment["KUBECONFIG"])
    assert result.stdout.startswith("The fleet has 22 nodes, and its cluster is ready.\n")
    assert rows(result)[:4] == [
        ["control plane", "a", "in the cluster", "1", "svc1"],
        ["cluster", "b", "Ready", "1", "svc2"],
        ["nobody's member", "c", "Ready", "1", "cpu09"],
        ["pool training", "a", "Ready", "2", "gpu[01,04]"],
    ]
    assert ["batch", "a", "idle"] in [row[:3] for row in rows(result)]
    assert ["batch", "b", "mixed", "1", "gpu08", f'{job} "tune" of nobody'] in rows(result)
    assert ["batch", "a", "mixed", "1", "gpu07", "hidden from this caller"] in rows(result)
    assert ["batch", "c", 'drained ("bad DIMM")', "1", "gpu09"] in rows(result)
    assert sum(int(row[3]) for row in rows(result)) == 22


def test_without_kubernetes_it_says_that_it_cannot_name_the_holders(stepped):
    site = stepped(allow_admin_kubeconfig=False)
    site.operator.up("svc[1-2]", "svc1")
    site.tick(4)
    result = fleet(site)
    assert ["member", "b", "in the cluster", "1", "svc2"] in rows(result)
    assert "Pass --kubeconfig" in result.stderr


@pytest.mark.parametrize(
    ("flags", "matched"),
    [
        (["--partition", "services"], "4: svc[1-4]"),
        (["--selector", "class=gpu,zone=a"], "3: gpu[01,04,07]"),
        (["--selector", "class=gpu", "--selector", "zone=a"], "3: gpu[01,04,07]"),
        (["--nodes", "cpu01 cpu02", "--nodes", "cpu03", "--partition", "services"], "7: cpu[01-03],svc[1-4]"),
    ],
)
def test_it_tries_out_a_selection(stepped, flags, matched):
    result = fleet(stepped(kubernetes=False), *flags)
    assert result.stdout.splitlines()[0].endswith(f"The selection matches {matched}")
    assert sum(int(row[3]) for row in rows(result)) == int(matched[0])


@pytest.mark.parametrize(
    ("name", "value"),
    [("partition", "gpus"), ("partition", ""), ("selector", "class=GPU"), ("selector", "class"), ("nodes", "gpu[1-2]")],
)
def test_a_bad_selection_gets_the_message_that_a_program_does(stepped, name, value):
    site = stepped(kubernetes=False)
    with pytest.raises(PlanRefused) as refusal:
        Stack(site, {name: value}).preview()
    result = fleet(site, f"--{name}", value)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.strip() == str(refusal.value).strip().replace('cluster "main"', "Error")


def test_other_peoples_words_do_not_steer_the_terminal(stepped):
    site = stepped(kubernetes=False)
    words = "[red]\x1b[2J\x9b\u202e\n"
    site.operator.submit("cpu01", words)
    as_the_jobs_user(site)
    site.operator.drain("cpu02", words)
    site.operator.relabel("cpu03", {"zone": words})
    output = CliRunner().invoke(main, ["fleet"], env=site.environment, color=True).stdout
    assert output.count("[red]") == 3
    assert output.replace("\n", "").isprintable()


def test_it_says_which_address_and_credential_failed(stepped):
    site = stepped(kubernetes=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = fleet(site, "--controller", address)
    assert result.exit_code == 1
    assert all(part in result.stderr for part in (address, "--controller", "SPUR_AUTH_TOKEN"))
    assert site.environment["SPUR_AUTH_TOKEN"] not in result.output


def test_a_second_partition_is_refused_and_not_dropped(stepped):
    result = fleet(stepped(kubernetes=False), "--partition", "gpu", "--partition", "services")
    assert (result.exit_code, "Give --partition once" in result.stderr) == (2, True)


MONDAY = "2031-03-03T09:00Z"
PLATFORM, TEAM = "acme/platform/prod", "acme/ml/prod"
BY_DAY = {
    "size": 0,
    "schedule": {"start": "0 8 * * mon-fri", "duration": "10h", "size": 2},
    "timezone": "Europe/Berlin",
}


@pytest.fixture
def lent(stepped):
    """The platform's stack, beside a team's."""
    site = stepped()
    site.set_time(MONDAY)
    loan = {"nodes": "gpu[01-02]", "reason": "a paper", "until": "2031-03-05T18:00+01:00", "allow_takeover": False}
    stack = Stack(site, {"nodes": "svc[1-2]", "limits": {"batch_floor": {"gpu": "50%"}}}, {"training": loan}, PLATFORM)
    stack.up(preview=False)
    Stack(site, None, {"day": {"nodes": "gpu[03-04]"} | BY_DAY}, TEAM).up(preview=False)
    return stack


def problems(site, *flags):
    result = fleet(site, "--check", "--format", "json", *flags)
    found = [(each["code"], *each["nodes"]) for each in json.loads(result.stdout)["problems"]]
    assert (result.exit_code, result.stderr) == (3 if found else 0, "")
    return found


def test_it_says_who_has_a_node_since_when_why_and_until_when_or_what_the_first_release_recorded(lent):
    result = fleet(lent.sandbox, "--nodes", "gpu[02-03]", "--check")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.split("\n\n")[2:] == [
        'pool "day" of stack acme/ml/prod\n'
        "  has       gpu03 since Mon 2031-03-03 10:00 CET\n"
        '  schedule  2 nodes for 10h from "0 8 * * mon-fri"\n'
        "  size      2 now, and 0 from Mon 2031-03-03 18:00 CET",
        'pool "training" of stack acme/platform/prod\n'
        "  has       gpu02 since Mon 2031-03-03 09:00 UTC\n"
        "  reason    a paper\n"
        "  until     Wed 2031-03-05 17:00 UTC, in 2 days\n"
        "  takeover  refused",
        "PARTITION  NODES  LENT  GPUS LENT  HEALTHY IN BATCH  FLOOR\n"
        "gpu        9      4     32 of 72   5                 5 (50%)",
        "Nothing needs a person.\n",
    ]

    site = lent.sandbox
    site.kubernetes.api.patch(
        "/api/v1/namespaces/kube-system/configmaps/pulumi-spur-owners", {"data": {"details.json": None}}
    )
    assert (
        'pool "training" of stack acme/platform/prod\n'
        "  has       gpu[01-02] since a time that was not recorded\n"
        "  terms     not known"
    ) in fleet(site).stdout
    assert [pool["terms"] for pool in json.loads(fleet(site, "--format", "json").stdout)["pools"]] == [None, None]
    assert problems(site) == []


def fields(value):
    if isinstance(value, dict):
        return set(value).union(*map(fields, value.values()))
    return set().union(*map(fields, value)) if isinstance(value, list) else set()


def test_the_json_has_the_fields_that_the_manual_names(lent):
    site = lent.sandbox
    site.operator.submit("gpu05", "tune", "nobody")
    site.operator.add("cpu09")
    as_the_jobs_user(site)
    found = json.loads(fleet(site, "--format", "json", "--kubeconfig", site.environment["KUBECONFIG"]).stdout)
    manual = (Path(__file__).parents[2] / "docs/reference/fleet.md").read_text().partition("## JSON")[2]
    assert fields(found) <= set(re.findall(r"`(\w+)`", manual))
    assert (found["format"], found["complete"], found["cluster"]["stack"]) == (1, True, PLATFORM)
    nodes = {node["name"]: node for node in found["nodes"]}
    assert nodes["gpu01"].pop("since").startswith("2031-03-03T09:00:")
    assert nodes["gpu01"] == {
        "name": "gpu01",
        "due_for": None,
        "holder": "pool",
        "stack": PLATFORM,
        "pool": "training",
        "reason": "a paper",
        "due_back": "2031-03-05T17:00:00+00:00",
        "stage": "member",
        "condition": "Ready",
        "k0s": "active",
        "state": "idle",
        "state_reason": None,
        "zone": "a",
        "partitions": ["gpu"],
        "gpus": 8,
        "busy": False,
        "jobs": [],
    }
    assert nodes["gpu03"]["due_back"] == "2031-03-03T17:00:00+00:00"
    holders = [nodes[name]["holder"] for name in ("svc1", "svc2", "cpu09", "gpu05")]
    assert holders == ["control plane", "cluster", "nobody", "batch"]
    assert found["pools"][0]["terms"]["next_change"] == {"time": "2031-03-03T17:00:00+00:00", "size": 0}
    assert {"name": "gpu", "nodes": 9, "gpus": 72, "lent": ["gpu01", "gpu02", "gpu03", "gpu04"]} | {
        "lent_gpus": 32,
        "healthy_in_batch": 5,
        "floor": 5,
    } in found["partitions"]


def test_a_loan_is_overdue_after_its_grace_and_until_it_is_back(lent):
    site = lent.sandbox
    site.set_time("2031-03-05T17:10Z")
    assert problems(site) == []
    assert re.search(r"(?m)^Note: .*its loan ended 10 minutes ago.* \[loan-due\]$", fleet(site).stderr)
    labels = [line.partition(":")[0] for line in fleet(site, "--nodes", "gpu01").stderr.splitlines()]
    assert labels == ["Note about other nodes", "Note"]
    overdue = [("loan-overdue", "gpu03", "gpu04"), ("loan-overdue", "gpu01", "gpu02")]
    assert problems(site, "--grace", "5m") == overdue

    site.set_time("2031-03-06T09:00Z")
    kube.volume(site, "data", "gpu02")
    kube.pod(site, "notebook", "gpu01", {"app": "notebook"})
    kube.budget(site, "notebook", {"app": "notebook"})
    assert re.search(r"For gpu01: .* For gpu02: Move the data", fleet(site, "--check").stdout)
    site.kubernetes.api.request("DELETE", f"{kube.PODS}/notebook", {"gracePeriodSeconds": 0})
    lent.up(preview=False)
    assert problems(site) == [("loan-overdue", "gpu02")]
    result = fleet(site, "--check")
    assert (result.exit_code, "holds the data of claim default/data" in result.stdout) == (3, True)
    assert ["pool training", "b", "Ready, leaving", "1", "gpu02"] in rows(fleet(site))
    kube.delete_volume(site, "data")
    lent.up(preview=False)
    assert problems(site) == []


def test_each_cause_that_keeps_a_stuck_node_is_named_once(lent):
    site = lent.sandbox
    site.set_time("2031-03-05T17:10Z")
    kube.volume(site, "data", "gpu02")
    kube.pod(site, "db", "gpu02", {"app": "db"})
    kube.budget(site, "db", {"app": "db"})  # it may recover, so only the note names it
    lent.up(preview=False)
    assert problems(site) == [("stuck-leaving", "gpu02")]
    printed = fleet(site).stderr
    assert printed.count("claim default/data") == printed.count("disruption budget default/db") == 1
    assert re.search(r'(?m)^Note: pool "training" .* \[loan-due\]$', printed)


def test_a_check_names_strays_limits_and_the_control_plane_also_from_a_snapshot(lent, tmp_path):
    site = lent.sandbox
    site.operator.add("gpu09")
    kube.leftover_node(site, "old", {}, lease_age=600)
    site.tick(4)
    expected = [("stray-member", "gpu09"), ("stray-node", "old"), ("batch-floor",)]
    assert problems(site, "--nodes", "cpu01") == expected
    CliRunner().invoke(main, ["snapshot", "-o", str(file := tmp_path / "site.json")], env=site.environment)
    site.nodes["svc1"].crash()
    site.tick()
    assert ("control-plane-down", "svc1") in problems(site)

    site.environment["SPUR_SNAPSHOT"] = str(file)
    # It is dated by this machine's clock, at which no window need be open.
    found = json.loads(fleet(site, "--check", "--format", "json", "--grace", "7d").stdout)
    assert [(each["code"], *each["nodes"]) for each in found["problems"]] == expected
    assert found["time"] == json.loads(file.read_text())["taken_at"].replace("Z", "+00:00")


def test_a_check_that_could_not_look_does_not_pass(stepped, tmp_path):
    site = stepped(allow_admin_kubeconfig=False)
    site.operator.up("svc[1-2]", "svc1")
    site.tick(4)
    assert problems(site) == [("not-checked",)]
    assert json.loads(fleet(site, "--format", "json").stdout)["complete"] is False
    powerless = site.kubernetes.kubeconfig_for("nobody")
    assert problems(site, "--kubeconfig", powerless) == [("not-checked",)]
    assert fleet(site, "--kubeconfig", powerless).exit_code == 1
    assert fleet(site, "--check", "--kubeconfig", str(tmp_path / "missing")).exit_code == 1


def test_pools_of_one_name_are_told_apart_and_a_reason_is_only_text(lent):
    site = lent.sandbox
    Stack(site, None, {"training": {"nodes": "cpu01", "reason": "\x1b[2J\u202e"}}, "acme/web/prod").up(preview=False)
    result = fleet(site)
    assert ["pool training of acme/web/prod", "a", "Ready", "1", "cpu01"] in rows(result)
    assert "reason    ?[2J?\n" in result.stdout


def test_a_bad_grace_gets_an_example(stepped):
    result = fleet(stepped(kubernetes=False), "--grace", "soon")
    assert (result.exit_code, '"15m"' in result.stderr) == (2, True)
