import json
import re
import signal

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.engine import keys
from support import kube
from support.stack import ApplyFailed, PlanRefused, Stack


@pytest.fixture
def stack(stepped, tmp_path, monkeypatch):
    """A running stack, and a snapshot of it at `stack.file`."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the command sets handlers, and this process is pytest's
    site = stepped()
    site.operator.submit("gpu03")
    stack = Stack(site, {"nodes": "svc[1-2]"}, {"p": {"partition": "gpu", "size": 2, "taints": "a=b:NoSchedule"}})
    stack.up(preview=False)
    site.tick()  # the pods that close volumes finish
    kube.volume(site, "data", "gpu02")
    kube.pod(site, "web", "gpu02", {"app": "web"})
    kube.budget(site, "web", {"app": "web"})
    kube.leftover_node(site, "old", {"pulumi-spur/pool": "gone"}, lease_age=600)
    stack.file = tmp_path / "snapshot.json"
    assert CliRunner().invoke(main, ["snapshot", "-o", str(stack.file)], env=site.environment).exit_code == 0
    return stack


def outcome(stack):
    try:
        return [props.get(keys.PLAN) or props[keys.GIVES_BACK] for props in stack.preview().seen.values()]
    except PlanRefused as refusal:
        return refusal.errors, str(refusal)


def test_it_gives_the_plans_and_refusals_of_a_live_preview(stack):
    def outcomes():
        for size in (1, 2, 4):
            stack.pools["p"]["size"] = size
            yield outcome(stack)

    stack.sandbox.environment["SPUR_SNAPSHOT"] = ""
    live, taken = list(outcomes()), stack.file.read_text()
    stack.sandbox.environment["SPUR_SNAPSHOT"] = str(stack.file)
    stack.sandbox.calls.clear()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        stack.file.write_bytes(taken.replace("\n", "\r\n").encode(encoding))
        assert list(outcomes()) == live, encoding
    errors, text = live[0]
    assert errors == {"local-volume": "gpu02", "disruption-budget": "gpu02"}
    assert "default/data" in text
    assert "default/web" in text
    assert stack.sandbox.calls == []


def test_two_snapshots_of_one_site_differ_only_in_their_time_and_a_node_is_a_line(stack):
    stack.sandbox.tick()
    again = CliRunner().invoke(main, ["snapshot"], env=stack.sandbox.environment).stdout
    differing = set(again.splitlines()) ^ set(stack.file.read_text().splitlines())
    assert [line for line in differing if "taken_at" not in line] == []
    assert len(re.findall(r'^ +"cpu01": \{.*"zone": "a".*\},$', again, re.MULTILINE)) == 1


def test_an_old_or_newer_one_is_refused_and_none_serves_an_update_or_a_destroy(stack):
    stack.sandbox.environment["SPUR_SNAPSHOT"] = str(stack.file)
    with pytest.raises(PlanRefused, match="serves previews only"):
        stack.up(preview=False)
    with pytest.raises(ApplyFailed, match="serves previews only"):
        stack.destroy()
    taken = json.loads(stack.file.read_text())
    for change, message in [
        ({"taken_at": "2026-01-01T00:00:00Z"}, "days old: spur:snapshotMaxAge is 1d"),
        ({"format": taken["format"] + 1}, "Upgrade pulumi-spur"),
        ({"spur": {}}, "is damaged: spur.nodes is required"),
    ]:
        stack.file.write_text(json.dumps(taken | change))
        assert message in outcome(stack)[1]
