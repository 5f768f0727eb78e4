"""Wipes come last, and no flag of the engine makes one: promise 5."""

import re
import shlex
import sys

import pytest

from pulumi_spur_provider.plan.syntax import command
from support import kube, timeout_provider
from support.engine import wiped

FLEET = {"nodes": {"s[1-2],w[1-5]": {}}}
CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="s[1-2]")\n'
UPSTREAM = """
    import time
    from pulumi import dynamic

    class Upstream(dynamic.ResourceProvider):
        def create(self, props):
            return dynamic.CreateResult("id", props)

        def update(self, _id, _olds, news):
            if news["does"] == "fail":
                raise RuntimeError("it fails")
            time.sleep(4)  # far longer than a wipe takes here
            return dynamic.UpdateResult(news)

    class Other(dynamic.Resource):
        pass

    upstream = Other(Upstream(), "upstream", {{"does": "{}"}}).does
"""


def pool(name, inputs):
    return f'spur.NodePool("{name}", cluster=cluster, {inputs})\n'


@pytest.mark.parametrize("verb", ["up", "destroy", "preview"])
def test_every_flag_in_pulumis_help_is_classed(engine, verb):
    project = engine(None)
    project.environment |= {"PULUMI_EXPERIMENTAL": "true", "PULUMI_DEBUG_COMMANDS": "true"}  # they show more flags
    text = project.run(verb, "--help").output
    flags = re.findall(r"^ +(?:-(\w), )?--([\w-]+) ?(\S*)", text.partition("\nFlags:")[2], re.MULTILINE)
    assert len(flags) > 40
    for short, name, value in flags:
        if value not in ("", "false") and "[=" not in value:  # the help shows a switch with nothing, or its default
            assert name in command.HARMLESS_OPTIONS | command.HARMFUL_OPTIONS
        else:
            assert name in command.HARMLESS_SWITCHES | command.HARMFUL_SWITCHES
        assert not short or command.SHORT_FLAGS.get(short) == name
    aliases = re.search(r"Aliases:\n(.*)", text)[1].replace(",", " ").split()
    assert {command.VERBS.get(alias) for alias in aliases} == {verb}


def test_a_node_stays_until_the_whole_program_is_declared_and_has_succeeded(running, engine):
    site = running(FLEET)
    stack = engine(site).program(UPSTREAM.format("nothing"), CLUSTER, pool("blue", 'nodes="w[1-2]"'))
    stack.up()
    kube.pod(site, "web-0", "w1")

    late = f"""upstream.apply(lambda _: {pool("other", 'nodes="w2"')})"""
    stack.program(UPSTREAM.format("take long"), CLUSTER, pool("blue", 'nodes="w1"'), late).up()
    assert (wiped(site), kube.labels(site, "w2")["pulumi-spur/pool"]) == (set(), "other")

    site.nodes["w3"].kubelet_delay = "never"
    blue, green = pool("blue", 'nodes="w1", size=0'), pool("green", 'nodes="w3", timeout=3')
    assert "not Ready" in stack.program(UPSTREAM.format("take long"), CLUSTER, blue, green, late).fails("up")
    assert (wiped(site), kube.is_cordoned(site, "w1")) == (set(), False)

    # That left a removal to be deleted. It goes by the plan of the update that gets to it, which wants w1 again.
    stack.program(UPSTREAM.format("take long"), CLUSTER, pool("blue", 'nodes="w1"'), late).up()
    assert (site.operator.members(), wiped(site) - {"w3"}) == ({"s1", "s2", "w1", "w2"}, set())
    assert not [each for each in stack.exported()["resources"] if each.get("delete")]


def test_excluding_and_targeting_wipe_nothing_and_lose_no_state(running, engine):
    site = running(FLEET)
    dependent = pool("d", 'nodes="w3", opts=pulumi.ResourceOptions(depends_on=[p])')
    stack = engine(site).program(CLUSTER, "p = " + pool("p", 'nodes="w[1-2]"'), dependent)
    stack.up()
    urns = stack.urns()
    ours, cluster = (next(urn for urn in urns if urn.endswith(f"::{name}")) for name in ("p", "platform"))

    assert "Leave out --exclude" in stack.fails("destroy", "--exclude", ours)
    assert "never takes a cluster down" in stack.fails("destroy", "--target", cluster, "--target-dependents")
    advice = re.search("add --target '(.*?)'", stack.fails("destroy", "--target", ours, "--target-dependents"))[1]
    assert (wiped(site), stack.urns()) == (set(), urns)
    stack.destroy("--target", advice, "--target-dependents")
    assert wiped(site) == {"w3"}
    urns = stack.urns()

    assert "[wipe-not-asked-for]" in stack.program(CLUSTER, pool("p", 'nodes="w1"')).fails("up", "--exclude", ours)
    assert "Leave out --exclude" in stack.program(CLUSTER).fails("up", "--exclude", ours)
    renamed = stack.program(CLUSTER, pool("q", 'nodes="w[1-2]"'))
    assert "Leave out --target" in renamed.fails("up", "--target", ours, "--target-dependents")
    assert (wiped(site), stack.urns()) == ({"w3"}, urns)

    stack.destroy("--target", ours, "--target-dependents")
    assert wiped(site) == {"w1", "w2", "w3"}


def test_a_program_that_a_failure_cut_short_deletes_nothing_of_ours(running, engine):
    site = running(FLEET)
    late = """
        def declare(_):
            cluster = spur.ScopedK0sCluster("platform", nodes="s[1-2]")
            spur.NodePool("p", cluster=cluster, nodes="w1")

        upstream.apply(declare)
    """
    stack = engine(site).program(UPSTREAM.format("nothing"), late)
    stack.up()
    urns = stack.urns()
    stack.environment["PULUMI_OPTION_CONTINUE_ON_ERROR"] = "true"
    result = stack.program(UPSTREAM.format("fail"), late).run("up", "--yes", "--skip-preview", check=False)
    assert "Leave out PULUMI_OPTION_CONTINUE_ON_ERROR" in result.output
    assert (wiped(site), stack.urns()) == (set(), urns)


HIDDEN_POOL = """
    slow = pulumi.CustomResource("timeout:index:Slow", "slow")
    slow.id.apply(lambda _: spur.NodePool("hidden", cluster=cluster, nodes="w2") and None)
"""


def test_a_program_that_exits_logs_an_error_or_has_a_resource_time_out_wipes_nothing(running, engine, tmp_path):
    plugin = tmp_path / "pulumi-resource-timeout"
    plugin.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, timeout_provider.__file__])}\n")
    plugin.chmod(0o755)
    site = running(FLEET)
    stack = engine(site).program(CLUSTER, pool("p", 'nodes="w[1-3]", size=2'))
    stack.up()
    urns = stack.urns()
    for program, said in {
        "raise SystemExit": "ended with sys.exit()",
        CLUSTER + "import sys; cluster.hostlist.apply(lambda _: sys.exit(0))": "ended with sys.exit()",
        CLUSTER + 'pulumi.log.error("no token")': "has logged an error",
    }.items():
        assert said in stack.program(program).fails("up")
        assert (wiped(site), stack.urns()) == (set(), urns)

    with (stack.directory / "Pulumi.yaml").open("a") as project:
        project.write(f"plugins:\n  providers:\n  - name: timeout\n    path: {tmp_path}\n")
    stack.program(CLUSTER, pool("p", 'nodes="w[1-3]", size=1'), HIDDEN_POOL)
    assert 'Slow "slow" did not succeed' in stack.fails("up")
    assert wiped(site) == set()


def test_an_update_whose_lock_was_lifted_ends_when_the_next_is_applied(running, engine, eventually):
    site = running(FLEET)
    stack = engine(site).program(CLUSTER, pool("p", 'nodes="w[1-5]"'))
    stack.up()
    with site.nodes["w2"].hold_drain() as reached:
        first = stack.program(CLUSTER, pool("p", 'nodes="w1"')).start_up()
        eventually(reached.is_set)
        stack.run("cancel", "--yes")
        second = stack.program(CLUSTER, pool("p", 'nodes="w[1-5]"')).start_up()
        eventually(lambda: not kube.is_cordoned(site, "w5"))
    output = []
    assert first.follow(output.append) != 0
    assert second.follow(output.append) == 0
    assert "a later update has taken over" in "".join(output)
    assert wiped(site) <= {"w2"}
