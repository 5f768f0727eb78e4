"""examples/policy under the real CLI. Its first run installs the pack's requirements, and keeps them with the tools."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from engine.test_upgrade import release_0_2  # noqa: F401
from pulumi_spur_sandbox.tools import cache
from support import reconcile
from support.engine import changes, wiped

EXAMPLE = Path(__file__).parents[2] / "examples/policy"
OWNER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")'
TEAM = 'cluster = spur.ScopedK0sCluster.get("platform")'
WINDOW = 'size=0, schedule={"start": "0 8 * * *", "duration": "10h", "size": 2}'
UNTIL = 'until="2027-03-31T18:00Z"'


def pool(name, *inputs):
    return f'{name} = spur.NodePool("{name}", cluster=cluster, {", ".join(inputs)})'


def refused_pools(output):
    return {line.split('"')[1] for line in output.splitlines() if "its loan has no end" in line}


@pytest.fixture
def pack(tmp_path):
    """The flags that run a copy of the example."""
    requirements = EXAMPLE / "requirements.txt"

    def install(venv):
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", "-r", requirements], check=True)

    name = f"policy-{sys.implementation.cache_tag}-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]}"
    copy = shutil.copytree(EXAMPLE, tmp_path / "policy", ignore=shutil.ignore_patterns("venv"))
    (copy / "venv").symlink_to(cache.entry(name, install))
    return "--policy-pack", str(copy / "start")


def test_the_pack_holds_two_stacks_to_its_rule(running, engine, pack):
    site = running()
    site.set_time("2027-03-01T06:00Z")
    general = pool("general", 'nodes="cpu01"')
    owner = engine(site).program(OWNER, general, pool("named", 'nodes="gpu01"'))
    assert refused_pools(owner.fails("preview", *pack)) == {"named"}
    owner.program(OWNER, general, pool("named", 'nodes="gpu01"', UNTIL))
    owner.preview("--save-plan", "plan.json", *pack)
    owner.up("--plan", "plan.json", *pack)

    team = engine(site, stack="team", project="team").program(TEAM, pool("day", 'partition="gpu"', WINDOW))
    site.calls.clear()
    assert refused_pools(team.fails("up", *pack)) == {"day"}
    assert changes(site) == []
    team.up()
    assert refused_pools(team.fails("preview", *pack)) == {"day"}  # though nothing changes
    team.program(TEAM, pool("day", 'partition="gpu"', WINDOW, UNTIL)).up(*pack)
    site.set_time("2027-03-01T09:00Z")
    reconcile.run(team)
    assert len(team.states("day")) == 2
    team.preview("--expect-no-changes", *pack)

    grown = owner.program(OWNER, general, pool("named", 'nodes="gpu01,gpu08"', UNTIL)).preview(*pack)
    assert "[diff: ~members,nodes]" in grown, grown
    refused = owner.program(OWNER, general, pool("named", 'nodes="gpu99"')).fails("preview", *pack)
    assert ("[unknown-node]" in refused, "[mandatory]" in refused) == (True, False), refused
    assert wiped(site) == set()


def test_an_unknown_input_puts_the_rule_off_until_the_update(running, engine, pack):
    site = running()
    nodes = 'nodes=cluster.kubeconfig.apply(lambda _: "gpu01")'
    stack = engine(site).program(OWNER, pool("late", nodes))
    assert "can't be known during preview" in stack.preview(*pack)
    assert refused_pools(stack.fails("up", *pack)) == {"late"}
    assert "gpu01" not in site.operator.members()


def test_a_stack_of_release_0_2_is_judged_with_no_change_to_its_claims(running, engine, pack, release_0_2):  # noqa: F811
    stack = engine(running()).program(OWNER, pool("old", 'nodes="gpu01"'))
    today, stack.environment = stack.environment, stack.environment | release_0_2
    stack.up()
    assert "0.2 or earlier planned it" in stack.fails("preview", *pack)
    stack.environment = today
    assert stack.steps() == {"platform-removal": "create", "old-removal": "create"}
    assert refused_pools(stack.fails("preview", *pack)) == {"old"}
