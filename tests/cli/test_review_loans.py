"""What a review says of terms, waiting jobs and takeovers."""

import json
from xml.etree import ElementTree

import pytest
from pulumi import UNKNOWN

from cli.test_review import changes, facts, previewed, review
from support.stack import Stack

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-4]"}},
    "nodes": {"s[1-2]": {}, "g[1-4]": {"gpus": 8}},
    "queue": [{"partition": "gpu", "nodes": 3, "gpus": 24, "name": "@big|`one`", "user": "ada"}],
}
TWO = {"partition": "gpu", "size": 2}
BY_DAY = {"partition": "gpu", "size": 0, "schedule": [{"start": "0 8 * * mon-fri", "duration": "10h", "size": 1}]}


@pytest.fixture
def stack(stepped):
    site = stepped(FLEET, auth="disabled")
    site.set_time("2027-03-01T09:00Z")
    stack = Stack(site, {"nodes": "s[1-2]"})
    stack.up(preview=False)
    return stack


def with_diagnostics(stack):
    preview = json.loads(previewed(stack))
    log = stack.last.session.log
    kinds = {"jobs-blocked]": "warning", "takeover]": "warning"}
    preview["diagnostics"] = [
        {"severity": kinds.get(line.rpartition("[")[2], "info"), "message": line} for line in log.lines
    ]
    return json.dumps(preview)


def test_a_loan_is_shown_with_its_reason_and_terms_and_ends_for_them(stack):
    stack.pools["talk"] = {"nodes": "g4", "reason": "demo for @all", "until": "2027-03-01T20:00+01:00"}
    stack.pools["day"] = BY_DAY | {"timezone": "Europe/Berlin"}
    preview = previewed(stack)
    assert "| created. Lent for `demo for @all`, until Mon 2027-03-01 19:00 UTC |" in review(preview).stdout
    window = "1 from `0 8 * * mon-fri` for 10h in `Europe/Berlin`, else 0"
    assert f"| pool `day` | scheduled. Lent {window}, with no end |" in review(preview).stdout
    assert facts(preview)["loans"] == [
        {"pool": "day", "reason": None, "until": None, "schedule": BY_DAY["schedule"], "timezone": "Europe/Berlin"},
        {
            "pool": "talk",
            "reason": "demo for @all",
            "until": "2027-03-01T20:00:00+01:00",
            "schedule": [],
            "timezone": "UTC",
        },
    ]

    stack.up(preview=False)
    stack.sandbox.set_time("2027-03-01T19:00Z")
    preview = previewed(stack)
    assert "| `g4` | 1 | pool `talk` | batch | expired on Mon 2027-03-01 19:00 UTC |" in review(preview).stdout
    assert f"| `g1` | 1 | pool `day` | batch | scheduled: {window} |" in review(preview).stdout
    assert {node["name"]: node["reason"] for node in facts(preview)["nodes"]} == {"g1": "scheduled", "g4": "expired"}


def test_waiting_jobs_that_no_longer_fit_are_named(stack):
    stack.pools["p"] = TWO
    comment = review(with_diagnostics(stack)).stdout
    assert comment.startswith("## 2 nodes taken from batch; some waiting jobs no longer fit\n")
    assert '### Waiting jobs\n\n- **Warning:** `batch: this update leaves partition "gpu" 2 of its 4 nodes' in comment
    assert comment.count("""job 1 ("@big¦'one'" of "ada") needs 3 nodes and 24 GPUs""") == 1


def test_the_json_has_each_partitions_totals_before_and_after(stack):
    stack.pools["p"] = TWO | {"size": 3}
    assert facts(previewed(stack))["partitions"] == [
        {
            "name": "gpu",
            "cpus": -24,
            "gpus": -24,
            "before": {"nodes": 4, "cpus": 32, "gpus": 32},
            "after": {"nodes": 1, "cpus": 8, "gpus": 8},
        }
    ]


def racked(racks):
    """Every third rack has a job on its first node."""
    nodes = {f"r{n}g[1-4]": {"gpus": 8, "labels": {"class": "gpu", "rack": f"r{n}"}} for n in range(racks)}
    return {"nodes": {"s[1-2]": {}} | nodes, "jobs": [{"node": f"r{n}g1"} for n in range(0, racks, 3)]}


def drawn(stack, path):
    review(previewed(stack), "--svg", path)
    picture = ElementTree.parse(path).getroot()
    return set(picture.itertext()), int(picture.get("height"))


@pytest.mark.parametrize(("racks", "busy", "idle_is_drawn"), [(6, 2, True), (100, 34, False)])
def test_the_picture_shows_racks_and_busy_nodes_and_names_what_changes(stepped, tmp_path, racks, busy, idle_is_drawn):
    stack = Stack(stepped(racked(racks)), {"nodes": "s[1-2]"})
    stack.up(preview=False)
    stack.pools["p"] = {"selector": {"class": "gpu"}, "size": 4, "pack_by": "rack"}
    stack.pools["beside"] = {"nodes": "r0g1", "busy_nodes": "share"}
    texts, height = drawn(stack, tmp_path / "fleet.svg")
    assert {"By rack", "r1", "4 p", "r0", "3 batch, 1 beside", "r1g1", "r1g4"} <= texts
    assert {"1 changing and busy", f"{busy - 1} unchanged and busy"} <= texts
    assert any(text.startswith(f"Wholly in batch: {racks} → {racks - 2} of {racks}.") for text in texts)
    assert ("r5" in texts) == ("r5g1" in texts) == idle_is_drawn
    assert height < 700

    del stack.pools["p"]["pack_by"]
    assert "By rack" not in drawn(stack, tmp_path / "fleet.svg")[0]


TAKEOVERS = {
    "another's pool": (None, {"q": TWO | {"adopt": True}}, "takeover"),
    "a pool of the same name": (None, {"p": TWO | {"adopt": True}}, "takeover"),
    "another's cluster": ({"nodes": "s[1-2]", "adopt": True}, {}, "takeover"),
    "a cluster, without access": (
        {"nodes": "s[1-2]", "adopt": True, "manage_kubernetes": False},
        {},
        "takeover-unchecked",
    ),
    "a kubeconfig that is not known yet": (
        None,
        {"q": TWO | {"adopt": True, "kubeconfig": UNKNOWN}},
        "takeover-unchecked",
    ),
    "free nodes": (None, {"q": {"nodes": "g3", "adopt": True}}, None),
}


def test_a_takeover_fails_a_review_and_so_does_one_that_cannot_be_ruled_out(stack):
    stack.pools["p"] = TWO
    stack.up(preview=False)
    for case, (cluster, pools, code) in TAKEOVERS.items():
        preview = with_diagnostics(Stack(stack.sandbox, cluster, pools, name="team"))
        result = review(preview, "--fail-on", "takeover")
        codes = {each["code"] for each in facts(preview)["diagnostics"]}
        assert codes & {"takeover", "takeover-unchecked"} == {code} - {None}, case
        assert result.exit_code == (3 if code else 0), case
        is_named, leads = "> **Takeover:** `" in result.stdout, result.stdout.startswith("## A takeover")
        assert is_named == leads == (code == "takeover"), case
        if pools and code:
            assert changes(preview)["g[1-2]"][0] == "move", case


def test_a_rename_within_the_stack_is_no_takeover(stack):
    stack.pools["p"] = TWO
    stack.up(preview=False)
    stack.pools = {"q": TWO | {"adopt": True}}
    assert facts(with_diagnostics(stack))["conditions"]["takeover"] is False
    stack.pools = {"p": TWO}
    stack.cluster_name, stack.cluster["adopt"] = "other", True
    assert facts(with_diagnostics(stack))["conditions"]["takeover"] is False
