import re
import socket

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.plan.syntax.diagnostics import read_line
from support.stack import PlanRefused, Stack


def fleet(site, *flags):
    return CliRunner().invoke(main, ["fleet", *flags], env=site.environment, catch_exceptions=False)


def as_the_jobs_user(site):
    """Spur shows a token's holder only their own jobs."""
    site.environment["SPUR_AUTH_TOKEN"] = site.token("nobody")


def rows(result):
    assert result.exit_code == 0, result.output
    return [re.split(r"  +", line) for line in result.stdout.splitlines()[3:]]


def test_it_shows_who_holds_each_node(stepped):
    site = stepped()
    Stack(site, {"nodes": "svc[1-2]"}, {"training": {"nodes": "gpu[01,04]"}}).up()
    site.operator.add("cpu09")
    site.tick(4)
    site.operator.drain("gpu09", "bad DIMM")
    job = site.operator.submit("gpu08", "tune", "nobody")
    site.operator.submit("gpu07", "private", "daemon")
    as_the_jobs_user(site)
    result = fleet(site, "--kubeconfig", site.environment["KUBECONFIG"])
    assert result.stdout.startswith("The fleet has 22 nodes, and its cluster is ready.\n")
    assert rows(result)[:4] == [
        ["control plane", "a", "idle", "1", "svc1"],
        ["cluster", "b", "idle", "1", "svc2"],
        ["nobody's member", "c", "idle", "1", "cpu09"],
        ["pool training", "a", "idle", "2", "gpu[01,04]"],
    ]
    assert ["batch", "b", "mixed", "1", "gpu08", f'{job} "tune" of nobody'] in rows(result)
    assert ["batch", "a", "mixed", "1", "gpu07", "hidden from this caller"] in rows(result)
    assert ["batch", "c", 'drained ("bad DIMM")', "1", "gpu09"] in rows(result)
    assert sum(int(row[3]) for row in rows(result)) == 22


def test_without_kubernetes_it_says_that_it_cannot_name_the_holders(stepped):
    site = stepped(allow_admin_kubeconfig=False)
    site.operator.up("svc[1-2]", "svc1")
    site.tick(4)
    result = fleet(site)
    assert ["member", "b", "idle", "1", "svc2"] in rows(result)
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
    assert result.stderr.strip() == read_line(str(refusal.value))[1].replace('cluster "main"', "Error")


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
