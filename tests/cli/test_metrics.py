"""`fleet --format prometheus`, `reconcile --metrics-file`, and the example's alert rules and systemd units."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from cli.test_fleet import fleet
from plan import test_problems as pools
from plan.test_autoscale import autoscaled, grown_and_emptied
from plan.test_upkeep_problems import GRACE, forbidden, held_back
from pulumi_spur._cli import fleet_prometheus
from pulumi_spur._cli.reconcile import reconcile
from pulumi_spur._reconcile.metrics_file import MetricsFile
from pulumi_spur._reconcile.rounds import Result
from pulumi_spur_provider.plan.model.observation import Observation, Unreachable
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.plan.syntax.times import HOUR
from support import kube, roles
from support.metrics import Metrics, exec_start, promtool
from support.rounds import Site
from support.stack import Stack

ROOT = Path(__file__).parents[2]
RULES, UNITS = ROOT / "examples/platform/prometheus/alerts.yml", ROOT / "examples/platform/systemd"
ODD = 'a"} 1\nb\\n{c="訓練'


def gauges(observed):
    found = holdings.list_holdings(observed)
    return Metrics(fleet_prometheus.render(found, problems.find(found, GRACE)))


def found_problems(metrics):
    labels = [each.labels for each in metrics.of("problems") if each.value]
    return {(each["stack"], each["pool"], each["code"]) for each in labels}


def with_everything():
    limits = {"batch_floor": {"gpu": 2}, "stacks": {"*": {"nodes": 9, "gpus": 72}}}
    loan = {"size": 2, "until": "2027-01-16T01:00Z"}
    site = Site(limits=limits, p=autoscaled(size=3, most=3, repair=True), loan=loan)
    site.scale(4)
    site.wait("2h")
    return site


def test_the_gauges_of_a_site():
    site = with_everything()
    metrics = gauges(site.observe())
    expected = {
        ("partition", "gpu"): {"nodes": 12, "gpus": 96, "lent_nodes": 5, "lent_gpus": 40, "floor_nodes": 2},
        ("partition", "services"): {"healthy_batch_nodes": 0, "floor_nodes": None},
        ("stack", site.stack): {"nodes": 5, "gpus": 40, "limit_nodes": 9, "limit_gpus": 72},
        ("pool", "p"): {"gpus": 24, "desired_nodes": 3, "max_nodes": 3, "unhealthy_nodes": 0, "needs_reconcile": 1},
        ("pool", "loan"): {"desired_nodes": 0, "due_back_timestamp_seconds": site.now - HOUR, "max_nodes": None},
    }
    for (kind, name), values in expected.items():
        assert {key: metrics.value(f"{kind}_{key}", **{kind: name}) for key in values} == values
    assert metrics.value("pool_nodes", pool="loan", stage="member") == 2
    assert metrics.value("fleet_timestamp_seconds") == site.now
    assert found_problems(metrics) == {(site.stack, "loan", "loan-overdue")}
    assert metrics.value("warnings", pool="p", code="autoscale-held-back") == 1
    assert not re.search(r"gpu\d|svc\d", metrics.text)
    assert gauges(grown_and_emptied(2).observe()).value("pool_spare_nodes") == 2


@pytest.mark.parametrize(("given", "stage", "code"), pools.CASES.values(), ids=pools.CASES)
def test_a_problem_is_a_series_that_is_0_once_it_is_gone(given, stage, code):
    metrics, well = gauges(pools.site(**given)), gauges(pools.site())
    assert [each[2] for each in found_problems(metrics)] == code.split()
    assert stage is None or metrics.value("pool_nodes", stage=stage) >= 1
    for stack, pool, _ in found_problems(metrics):
        assert well.value("problems", stack=stack, pool=pool, code=code) == 0


@pytest.mark.parametrize(("is_blocked", "overdue"), [(True, 1), (False, 0)])
def test_another_pools_drain_excuses_only_a_dropped_node_that_nothing_blocks(is_blocked, overdue):
    site = Site(loan={"size": 1, "until": "2027-01-16T01:00Z"}, other={"size": 1})
    (lent,), (other,) = site.claims["loan"].members, site.claims["other"].members
    site.pods["kept"] = Pod("default", "kept", lent, protection="karpenter.sh/do-not-disrupt")
    site.wait("5h")
    site.round()
    if not is_blocked:
        del site.pods["kept"]
    assert gauges(site.observe()).value("problems", pool="loan", code="loan-overdue") == 1
    site.record = site.record.with_removal("other", other, under_way=True, until=site.now + 600)
    assert gauges(site.observe()).value("problems", pool="loan", code="loan-overdue") == overdue


def test_each_problem_in_the_manual_has_a_0():
    table = (ROOT / "docs/reference/fleet.md").read_text().split("| Code | When |")[1].split("\n\n")[0]
    codes = {code for row in table.splitlines()[2:] for code in re.findall("`(.*?)`", row.split("|")[1])}
    assert {each.labels["code"] for each in gauges(pools.site()).of("problems")} == codes


def test_what_could_not_be_read_is_never_0():
    observed = with_everything().observe()
    no_pods = gauges(replace(observed, workloads=forbidden))
    no_kubernetes = gauges(Observation(observed.fleet, "", Unreachable("it is away."), clock=observed.clock))
    for metrics in (no_pods, no_kubernetes):
        assert (metrics.value("fleet_complete"), metrics.value("problems", code="not-checked")) == (0, 1)
        assert all(each.value for each in metrics.of("problems"))
        assert metrics.value("partition_lent_nodes", partition="gpu") == 5
        assert metrics.of("pool_spare_nodes") == metrics.of("pool_desired_nodes", pool="p") == []
    assert no_pods.value("problems", code="loan-overdue") == 1
    assert not re.search("pulumi_spur_(pool|stack)_|floor_nodes", no_kubernetes.text)


def test_a_pool_whose_leases_could_not_be_read_is_not_called_healthy():
    site = Site(p={"size": 2, "repair": True})
    site.change("gpu01", reporting=None)
    metrics = gauges(site.observe())
    assert (metrics.value("fleet_complete"), metrics.value("pool_unhealthy_nodes")) == (0, None)


def named(*names):
    """Return the gauges of a site that has a pool with each name, in a stack of that name."""
    observed = pools.site(inputs=pools.ended(HOUR))
    record, holders = observed.record, {}
    for token, name in zip("pq", names, strict=False):
        nodes = pools.POOL if token == "p" else frozenset()
        holders[token] = record.holders["p"].model_copy(update={"name": name, "stack": name, "nodes": nodes})
    details = record.details.model_copy(update={"holders": dict.fromkeys(holders, record.details.holders["p"])})
    return gauges(
        replace(observed, kubernetes=replace(observed.seen, record=type(record)(holders=holders, details=details)))
    )


def test_a_name_stays_text_and_makes_no_series_twice():
    assert found_problems(named(ODD)) == {(ODD, ODD, "loan-overdue")}
    alike = named("a\x1b", "a\u202e")
    assert alike.value("pool_due_back_timestamp_seconds", pool="a?") == pools.NOW - HOUR
    assert (alike.value("pool_needs_reconcile"), alike.value("pool_gpus")) == (1, 16)


def test_the_command_with_check_and_without_kubernetes(stepped):
    site = stepped()
    Stack(site, {"nodes": "svc[1-2]"}, {"training": {"nodes": "gpu01"}}).up(preview=False)
    flags = ("--format", "prometheus", "--kubeconfig", site.environment["KUBECONFIG"])
    well = fleet(site, *flags, "--check")
    assert (well.exit_code, well.stderr, Metrics(well.stdout).value("pool_gpus", pool="training")) == (0, "", 8)

    blind = ("--format", "prometheus", "--kubeconfig", kube.with_role(site, roles.without("list nodes")))
    for more, code in (((), 0), (("--check",), 3)):
        result = fleet(site, *blind, *more)
        assert (result.exit_code, Metrics(result.stdout).value("fleet_complete")) == (code, 0)
        assert "without Kubernetes" in result.stderr
    for selection in ("--nodes=gpu01", "--partition=gpu", "--selector=zone=a"):
        result = fleet(site, *flags, selection)
        assert (result.exit_code, result.stdout) == (2, "")


EDIT = {"severity": "error", "message": 'error: pool "it": the program changes size. [edit-not-applied]\n'}
PREVIEWS = {
    "succeeded": "echo '{\"steps\": []}'",
    "failed": "echo no >&2; exit 1",
    "locked": "echo 'the stack is currently locked by 1 lock(s)' >&2; exit 1",
    "needs-a-person": f"printf %s {shlex.quote(json.dumps({'steps': [], 'diagnostics': [EDIT]}))}; exit 1",
    "stopped": "kill -TERM $PPID; exit 1",
}


@pytest.fixture
def one_round(tmp_path, monkeypatch):
    """Runs `reconcile` with a script for a `pulumi`, whose preview ends in the given way. None is no `pulumi`."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    (programs := tmp_path / "bin").mkdir()

    def one_round(file, ending, *flags, stack="acme/p/prod"):
        monkeypatch.setenv("PATH", str(programs if ending else tmp_path))
        cases = f'preview) {PREVIEWS.get(ending, ":")};; whoami) echo \'{{"url": "file://."}}\';; *) echo {stack}'
        (programs / "pulumi").write_text(f"#!/bin/sh\ncase $3 in {cases}; esac\n")
        (programs / "pulumi").chmod(0o755)
        result = CliRunner().invoke(reconcile, ["--cwd", str(tmp_path), *flags, "--metrics-file", str(file)])
        monkeypatch.undo()
        return result

    yield one_round
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("ending", "flags", "code", "result"),
    [
        ("failed", [], 1, "failed"),
        ("locked", [], 0, "locked"),
        ("needs-a-person", [], 3, "needs-a-person"),
        ("stopped", [], 143, "stopped"),
        (None, [], 1, "failed"),
        ("succeeded", ["--cwd", "nowhere"], 2, "failed"),
    ],
)
def test_the_last_success_outlasts_a_run_that_is_none(one_round, tmp_path, ending, flags, code, result):
    file = tmp_path / "a.prom"
    assert one_round(file, ending, *flags).exit_code == code
    never = Metrics(file.read_text())
    assert (never.result, never.last_success) == (result, 0)

    before = int(time.time())
    assert one_round(file, "succeeded").exit_code == 0
    well = Metrics(file.read_text())
    assert (well.result, before <= well.last_success <= time.time()) == ("succeeded", True)

    file.write_text(well.text.replace(well.text.split("} ")[1].split()[0], "1000"))
    assert one_round(file, ending, *flags).exit_code == code
    after = Metrics(file.read_text())
    assert (after.result, after.last_success, after.series) == (result, 1000, well.series)
    assert after.value("reconcile_last_round_timestamp_seconds", stack="acme/p/prod") >= before


def test_the_files_of_one_directory_share_no_series_even_if_no_stack_is_known(one_round, tmp_path):
    for name, ending in zip("abcd", (None, None, "succeeded", "succeeded"), strict=True):
        one_round(tmp_path / f"{name}.prom", ending)
    series = [each for file in tmp_path.glob("*.prom") for each in Metrics(file.read_text()).series]
    assert len(set(series)) == len(series) == 4 * 7


def test_another_stacks_success_does_not_count(one_round, tmp_path):
    one_round(file := tmp_path / "a.prom", "succeeded", stack="acme/p/dev")
    assert "its own file" in one_round(file, "failed").output
    assert Metrics(file.read_text()).last_success == 0


@pytest.mark.parametrize("name", ["missing/a.prom", "bin", "pipe", "link"])
def test_a_file_that_cannot_be_written_stops_no_round(one_round, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    result = one_round(tmp_path / name, "succeeded")
    assert (result.exit_code, "nothing is due." in result.output) == (0, True)
    assert f"cannot write the metrics to {tmp_path / name}" in result.output
    assert sorted(each.name for each in tmp_path.iterdir()) == ["bin", "link", "pipe"]
    assert (tmp_path / "pipe").is_fifo()


def test_the_file_is_replaced_whole_and_everyone_may_read_it(tmp_path, monkeypatch):
    file, said = tmp_path / "a.prom", []
    metrics, umask = MetricsFile(file, said.append), os.umask(0o077)
    try:
        metrics.begin(ODD)
        with file.open() as reader:
            metrics.record(Result.SUCCEEDED)
            first = Metrics(reader.read())
    finally:
        os.umask(umask)
    assert ([each.value for each in first.samples], file.stat().st_mode & 0o777, said) == ([0], 0o644, [])

    def disk_is_full(_):
        raise OSError(28, "No space left on device")

    well = file.read_text()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", disk_is_full)
        metrics.record(Result.FAILED)
    assert (file.read_text(), list(tmp_path.iterdir()), len(said)) == (well, [file], 1)
    MetricsFile(file, said.append).record(Result.FAILED)
    kept = Metrics(file.read_text()).value("reconcile_last_success_timestamp_seconds", stack=ODD)
    assert kept == Metrics(well).last_success > 0


@pytest.mark.parametrize("rest", [b'{stack="s"} NaN', b'{stack="s"} +Inf', b'{stack="s"} 1e12', b" 5", b"{", b"\xff"])
def test_a_damaged_file_gives_no_success(tmp_path, rest):
    (file := tmp_path / "a.prom").write_bytes(b"pulumi_spur_reconcile_last_success_timestamp_seconds" + rest)
    MetricsFile(file, print).record(Result.FAILED)
    assert Metrics(file.read_text()).last_success == 0


@pytest.fixture
def printed(one_round, tmp_path):
    """Every metric of both commands."""
    one_round(tmp_path / "a.prom", "failed")
    return Metrics(gauges(with_everything().observe()).text + (tmp_path / "a.prom").read_text())


def test_the_manual_has_every_metric_and_promtool_finds_no_fault(printed):
    listed = re.findall(r"^\| `(pulumi_spur_\w+)`", (ROOT / "docs/reference/metrics.md").read_text(), re.MULTILINE)
    assert set(listed) == {each.name for each in printed.samples}
    promtool("check", "metrics", text=printed.text)
    promtool("check", "metrics", text=named(ODD).text)
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULES.with_name("alerts_test.yml"))


def alerts_test(text, *alerts):
    """Return a test for promtool: after an hour of this output, these alerts fire and no other."""
    lines = [line.rpartition(" ") for line in text.splitlines() if not line.startswith("#")]
    series = [{"series": name, "values": f"{float(value):.0f}x70"} for name, _, value in lines]
    samples = [{"labels": f'{{alertname="PulumiSpur{name}"}}', "value": 1} for name in alerts]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "65m", "exp_samples": samples}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}


def test_each_alert_fires_on_what_the_commands_print(one_round, tmp_path):
    one_round(tmp_path / "well.prom", "succeeded", stack=Site.stack)
    one_round(tmp_path / "never.prom", "locked", stack=Site.stack)
    well, never = ((tmp_path / name).read_text() for name in ("well.prom", "never.prom"))
    repaired = Site(p={"size": 2, "repair": True}).observe()
    blind = Observation(repaired.fleet, "", Unreachable("it is away."), clock=repaired.clock)
    tests = [
        alerts_test(gauges(repaired).text + well),
        alerts_test(gauges(repaired).text + never, "ReconcileNotSucceeding"),
        alerts_test(gauges(repaired).text, "ReconcileMissing"),
        alerts_test(gauges(with_everything().observe()).text + well, "LoanOverdue"),
        alerts_test(gauges(held_back("the floor").observe()).text + well, "RepairHeldBack"),
        alerts_test(gauges(held_back("a local volume").observe()).text + well, "RepairHeldBack"),
        alerts_test(gauges(pools.site(dropped=["gpu01"])).text + well, "NeedsAPerson"),
        alerts_test(gauges(blind).text + well, "FleetNotChecked"),
    ]
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_the_rules_and_their_tests_name_only_metrics_and_labels_that_are_printed(printed):
    text = RULES.read_text() + RULES.with_name("alerts_test.yml").read_text()
    assert set(re.findall(r"pulumi_spur_\w+", text)) <= {each.name for each in printed.samples}
    assert set(re.findall(r"\$labels\.(\w+)", text)) <= {name for each in printed.samples for name in each.labels}


def test_the_units_pass_systemds_check_and_hold_no_secret():
    units = sorted(UNITS.iterdir())
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", *units], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "pulumi-spur" in line]) == (0, [])
    variables = {name for unit in units for name in re.findall(r"^Environment=(\w+)", unit.read_text(), re.MULTILINE)}
    assert variables == {"PATH", "TEXTFILES"}


@pytest.mark.parametrize(("script", "code", "left"), [("echo new", 0, "new\n"), ("exit 1", 1, "")])
def test_the_fleet_unit_leaves_no_old_gauges(tmp_path, script, code, left):
    """With a script for the command. tests/week runs the real one."""
    (file := tmp_path / "pulumi-spur-fleet.prom").write_text("old")
    (tmp_path / "pulumi-spur").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "pulumi-spur").chmod(0o755)
    environment = {"TEXTFILES": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    assert subprocess.run(exec_start(UNITS / "pulumi-spur-fleet.service"), env=environment).returncode == code
    assert (file.read_text(), list(tmp_path.glob("pulumi-spur-*"))) == (left, [file])
