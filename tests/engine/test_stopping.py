"""Cancelling stops, and a provider does not outlive its engine: promise 13."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from unittest import mock

from support import kube
from support.engine import changes, wiped

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")\n'


def providers_of(process):
    """The dynamic providers in its session. One that has ended has no command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(entry.name)) == process.pid and b"pulumi.dynamic" in (entry / "cmdline").read_bytes():
                found.append(entry.name)
    return found


def up_with_forks(stack, pythons):
    """Run an update that is not stopped, and so can do with forks."""
    with mock.patch.dict(stack.environment, PULUMI_PYTHON_CMD=pythons["warm"]):
        stack.up()


def test_ctrl_c_stops_with_five_pools_converging(running, engine, pythons, eventually):
    site = running()
    pools = "for n in range(5):\n    spur.NodePool(f'p{{n}}', cluster=cluster, nodes=f'{}0{{n + 1}}')"
    stack = engine(site, cold=True).program(CLUSTER, pools.format("cpu"))
    up_with_forks(stack, pythons)
    for node in site.nodes.values():
        node.kubelet_delay = "never"
    process = stack.program(CLUSTER, pools.format("gpu")).start_up()
    eventually(lambda: len(site.operator.members()) >= 11)  # all four threads are waiting
    os.kill(process.pid, signal.SIGINT)
    output = []
    assert process.follow(output.append) != 0
    assert "stopped, as the update was cancelled" in "".join(output)
    assert (wiped(site), len(site.operator.members())) == (set(), 11)


def test_a_provider_whose_engine_was_killed_does_nothing_more(running, engine, pythons, eventually):
    site = running()
    pool = 'spur.NodePool("p", cluster=cluster, partition="gpu", size={})'
    stack = engine(site, cold=True).program(CLUSTER, pool.format(3))
    up_with_forks(stack, pythons)
    with site.nodes["gpu02"].hold_drain() as reached:
        process = stack.program(CLUSTER, pool.format(1)).start_up()
        eventually(reached.is_set)
        assert providers_of(process)
        os.killpg(process.pid, signal.SIGKILL)  # its plugins are in groups of their own
        eventually(lambda: not providers_of(process), 20)
        site.tick()
    stack.kill(process)
    site.calls.clear()
    up_with_forks(stack.program(CLUSTER, pool.format(3)), pythons)
    assert (changes(site), wiped(site)) == ([("ClusterAddNodes", "gpu02")], set())
    assert not kube.is_cordoned(site, "gpu02")
