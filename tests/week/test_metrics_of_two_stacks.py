"""The metrics of two stacks on the real engine, written by the commands of the example's systemd units."""

import subprocess
from pathlib import Path

from support.engine import wiped
from support.metrics import Metrics, exec_start, promtool

UNITS = Path(__file__).parents[2] / "examples/platform/systemd"
CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")'
REFERENCE = 'cluster = spur.ScopedK0sCluster.get("platform")'
LOAN = 'spur.NodePool("loan", cluster=cluster, nodes="{}", until="{}")'


def test_overdue_loans_and_a_refused_reconcile_show_until_they_are_put_right(running, engine, tmp_path):
    site = running()
    site.set_time("2027-03-01T12:00Z")
    owner = engine(site).program(CLUSTER, LOAN.format("gpu01", "2027-03-02T00:00Z"))
    team = engine(site, stack="prod", project="team").program(REFERENCE, LOAN.format("gpu02", "2027-03-02T00:00Z"))
    names = {owner: "organization/platform/dev", team: "organization/team/prod"}
    owner.up()
    team.up()
    (directory := tmp_path / "textfiles").mkdir()

    def reconcile(stack, code=0, to=directory, **environment):
        name = stack.directory.name
        words = exec_start(UNITS / "pulumi-spur-reconcile@.service", name, STACK=name, TEXTFILES=str(to))
        command = [word.replace("/srv/pulumi-spur", str(tmp_path)) for word in words]
        done = subprocess.run(command, env=stack.environment | environment, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        assert done.returncode == code
        return Metrics((to / f"pulumi-spur-reconcile-{name}.prom").read_text()) if to.exists() else None

    def overdue():
        environment = owner.environment | {"TEXTFILES": str(directory)}
        subprocess.run(exec_start(UNITS / "pulumi-spur-fleet.service"), env=environment, check=True)
        metrics = Metrics((directory / "pulumi-spur-fleet.prom").read_text())
        return [metrics.value("problems", stack=name, pool="loan", code="loan-overdue") for name in names.values()]

    first = reconcile(team)
    assert (first.result, overdue()) == ("succeeded", [0, 0])
    site.set_time("2027-03-02T01:00Z")
    assert overdue() == [1, 1]

    team.program(REFERENCE, LOAN.format("gpu02", "2027-03-09T00:00Z"))
    refused = reconcile(team, code=3)
    assert (refused.result, refused.last_success) == ("needs-a-person", first.last_success)
    unstarted = reconcile(team, code=1, PULUMI_BACKEND_URL=f"file://{tmp_path}/no-backend")
    assert (unstarted.result, unstarted.last_success, unstarted.series) == ("failed", first.last_success, first.series)

    reconcile(owner, to=tmp_path / "missing")
    assert (wiped(site), overdue()) == ({"gpu01"}, [0, 1])
    team.up()
    assert reconcile(team).last_success > first.last_success
    for stack, name in names.items():
        assert reconcile(stack).value("reconcile_last_round_result", stack=name, result="succeeded") == 1
    assert overdue() == [0, 0]

    files = [file.read_text() for file in directory.iterdir()]
    assert len(files) == 3
    assert sum(len(Metrics(text).series) for text in files) == len(set().union(*(Metrics(t).series for t in files)))
    for text in files:
        promtool("check", "metrics", text=text)
