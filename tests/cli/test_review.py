import codecs
import json
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from pulumi_spur._cli import main
from pulumi_spur.hostlist import expand, fold
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model.changes import NodeChange
from pulumi_spur_provider.plan.model.claims import Effects, Member, PoolClaim
from pulumi_spur_provider.plan.model.fleet import Fleet, Job, Machine, Node
from pulumi_spur_provider.plan.model.fleet_summary import summarize_fleet
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Stack

TYPES = {
    "cluster": "ClusterClaim",
    "reference": "ClusterReference",
    "pool": "PoolClaim",
    "cluster-membership": "ClusterMembership",
    "pool-membership": "PoolMembership",
    "cluster-removal": "Removal",
    "pool-removal": "Removal",
}
HOSTILE = "@team [x](https://example.com) <b>&amp; `` ``` a\\|b | #1 :+1: \x1b[31m\u202e\ud800\n# no heading"
UNSETTLED = ("[node-leaving]", "[node-joining]", "[node-not-ready]", "[removal-unconfirmed]")
GPU = {"partitions": ("gpu",), "cpus": 128, "gpus": {"mi300x": 8}}


def urn(kind, name):
    return f"urn:pulumi:dev::site::spur:index:Component$pulumi-python:dynamic/spur:{kind}::{name}-child"


def step(kind, name, op="create", old=None, new=None):
    return {"op": op, "urn": urn(kind, name), "oldState": {"inputs": old or {}}, "newState": {"inputs": new or {}}}


def document(steps=(), **messages):
    found = [{"severity": kind, "message": f"{kind}: {text}\n"} for kind, texts in messages.items() for text in texts]
    summary = {each["op"]: sum(other["op"] == each["op"] for other in steps) for each in steps}
    return json.dumps({"steps": steps, "diagnostics": found, "changeSummary": summary | {"same": 1}}, default=str)


def previewed(stack, *, destroy=False, show_replacement_steps=False):
    """The stack's real plans, laid out as the engine does. It shows a pending delete only with that flag."""
    run = None if destroy else stack.preview()
    steps = []
    for key in run.changed if run else stack.state:
        old, new = stack.state.get(key), run and run.seen.get(key)
        change = "replace" if TYPES[key[0]] == "Removal" else "update"
        steps.append(stored_step(key, "delete" if not new else change if old else "create", old, new))
    if show_replacement_steps:
        steps += [stored_step(key, "delete-replaced", old) for key, old in stack.pending_deletes]
    logged = run.session.log.lines if run else ()
    return document(steps, warning=[line for line in logged if line.endswith(UNSETTLED)])


def stored_step(key, op, old, new=None):
    found = step(TYPES[key[0]], key[1], op, new=new)
    if old:
        along = urn(TYPES[old.goes_with[0]], old.goes_with[1]) if old.goes_with else ""
        options = {"retainOnDelete": old.retained, "deletedWith": along}
        found["oldState"] = {"inputs": old.inputs, "outputs": old.outputs} | options
    return found


def stop_before_the_deletions(stack):
    """An update in which another resource fails: all of ours are applied, and each old removal is left pending."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stack, "_delete_the_rest", lambda run: None)
        stack.up(preview=False)


def growth(names, *, name="training", zone=lambda index: "abc"[index % 3], others=(), jobs=(), effect="enrol"):
    """The step of a pool on a fleet that is too large, or too odd, for the sandbox."""
    machines = {node: Machine(labels={"zone": zone(index)}, **GPU) for index, node in enumerate([*names, *others])}
    ends = dict(zip(("source", "target"), ("batch", "pool training")[:: 1 if effect == "enrol" else -1], strict=True))
    claim = PoolClaim(
        spec=PoolSpec(name="training", partition="gpu"),
        resource=name,
        stack="dev",
        members={node: Member(machine=machines[node], zone=machines[node].zone(None)) for node in names},
        effects=Effects(jobs=jobs, changes=[NodeChange(nodes=list(names), action=effect, reason="resized", **ends)]),
    )
    fleet_summary = summarize_fleet(Fleet({node: Node(machine) for node, machine in machines.items()}), None, None)
    return step("PoolClaim", name, new={keys.PLAN: claim.dump(), keys.REVIEW: fleet_summary.dump()})


def review(preview, *flags):
    result = CliRunner().invoke(main, ["review", *map(str, flags)], input=preview, catch_exceptions=False)
    assert "Traceback" not in result.output
    return result


def facts(preview):
    return json.loads(review(preview, "--format", "json").stdout)


def changes(preview):
    groups = {}
    for node in facts(preview)["nodes"]:
        groups.setdefault((node["effect"], node["before"], node["after"]), []).append(node["name"])
    return {fold(names): change for change, names in groups.items()}


def failing(preview):
    return {name for name in ("wipe", "rebuild", "warning") if review(preview, "--fail-on", name).exit_code == 3}


def totals(nodes, cpus=128, gpus=8):
    return {"nodes": nodes, "cpus": nodes * cpus, "gpus": nodes * gpus}


def announced(preview):
    return {node["name"] for node in facts(preview)["nodes"] if node["effect"] == "wipe"}


def started(site, cluster, general, training):
    pools = {
        "general": {"selector": {"class": "cpu"}, "size": general},
        "training": {"partition": "gpu", "size": training},
    }
    stack = Stack(site, cluster, pools)
    stack.up(preview=False)
    return stack


@pytest.fixture
def stack(stepped):
    return started(stepped(), {"nodes": "svc[1-2]"}, general=2, training=1)


@pytest.fixture
def larger_stack(stepped):
    return started(stepped(), {"partition": "services", "control_plane_replicas": 3}, general=3, training=2)


def test_real_previews_of_an_edit_a_deleted_pool_and_a_destroy(running, engine):
    program = """
        cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
        general = spur.NodePool("general", cluster=cluster, selector={{"class": "cpu"}}, size={})
        spur.Placement("services", pools=[general], services={{"api": {{"cpu": "20", "replicas": {}}}}})
    """
    training = 'spur.NodePool("training", cluster=cluster, partition="gpu", size={})'
    site = running()
    stack = engine(site).program(program.format(3, 3), training.format(1))
    stack.up()

    edit = stack.program(program.format(2, 2), training.format(2)).preview("--json")
    assert changes(edit) == {"cpu03": ("wipe", "pool general", "batch"), "gpu02": ("join", "batch", "pool training")}
    gone = {"resource": "services", "name": "api-2", "before": "cpu03", "after": None}
    assert facts(edit)["pods"] == [gone | {"change": "removed", "planned_only": True}]
    assert "| `gpu` | **-128** (1,024 → 896) | **-8** (64 → 56) |" in review(edit).stdout
    assert not facts(edit)["conditions"]["pending"]
    assert "replace" not in review(edit).stdout

    kube.pod(site, "trainer", "gpu01", cpu="100")
    deletion = stack.program(program.format(3, 3)).preview("--json")
    assert facts(deletion)["verdict"] == "1 pool deleted; 1 node wiped; some pods find no room"
    assert changes(deletion) == {"gpu01": ("wipe", "pool training", "batch")}
    assert "| `gpu` | **+128** (1,024 → 1,152) | **+8** (64 → 72) |" in review(deletion).stdout

    site.kubernetes.api.request("DELETE", f"{kube.PODS}/trainer")
    refused = stack.program(program.format(30, 3)).run("preview", "--json", check=False).output
    result = review(refused[: refused.rindex("}") + 1])  # the log has standard error too
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "## The preview failed")
    (error,) = facts(refused[: refused.rindex("}") + 1])["diagnostics"]
    assert (error["code"], error["text"][:31]) == ("too-few-nodes", 'pool "general": wants 30 nodes,')

    destroy = stack.run("destroy", "--preview-only", "--json").output
    assert facts(destroy)["verdict"] == "The cluster is deleted; 2 pools deleted; 6 nodes wiped"
    stack.destroy()
    assert announced(destroy) == wiped(site)


def test_an_edit_leads_with_what_is_wiped_and_then_gives_its_cost(larger_stack, monkeypatch, tmp_path):
    stack = larger_stack
    job = stack.sandbox.operator.submit("gpu07", "tune", "nobody")
    monkeypatch.setenv("HOME", str(tmp_path))
    del stack.sandbox.environment["SPUR_AUTH_TOKEN"]  # a token shows only its own user's jobs
    stack.config["spur:caller"] = "root"
    stack.pools["general"]["size"] = 2
    stack.pools["extra"] = {"nodes": "gpu07", "busy_nodes": "share"}
    preview = previewed(stack)
    lines = review(preview).stdout.splitlines()
    assert lines[:4] == ["## 1 node wiped; 1 node taken from batch", "", "> [!CAUTION]", "> **Wiped (1):** `cpu03`"]
    assert "| `batch` | **+32** (192 → 224) | same |" in lines
    assert f"| {job} | `tune` | `nobody` | `gpu07` |" in lines
    assert "| pool `general` | `a`: 1, `b`: 1, `c`: **1 → 0** |" in lines
    assert facts(preview)["partitions"] == [
        {"name": "batch", "cpus": 32, "gpus": 0, "before": totals(6, 32, 0), "after": totals(7, 32, 0)},
        {"name": "gpu", "cpus": -128, "gpus": -8, "before": totals(7), "after": totals(6)},
    ]
    assert failing(preview) == {"wipe"}


def renamed_cluster(stack):
    stack.cluster_name, stack.cluster["adopt"] = "other", True


def moved(stack):
    stack.pools["general"]["size"] = 1
    stack.pools["web"] = {"nodes": "cpu02"}


def moved_to_a_late_pool(stack):
    stack.pools["general"]["size"] = 1
    stack.pools["web"] = {"nodes": "cpu02", "late": True}


def renamed_pool(stack):
    stack.pools["lent"] = stack.pools.pop("general") | {"adopt": True}


EDITS = {
    "nothing": (lambda stack: None, "No changes"),
    "labels": (lambda stack: stack.pools["general"].update(labels={"a": "b"}), "No node changes hands"),
    "growth": (lambda stack: stack.pools["training"].update(size=3), "2 nodes taken from batch"),
    "emptied pool": (lambda stack: stack.pools["general"].update(size=0), "2 nodes wiped"),
    "deleted pool": (lambda stack: stack.pools.pop("general"), "1 pool deleted; 2 nodes wiped"),
    "smaller scope": (lambda stack: stack.cluster.update(exclude="svc2"), "1 node wiped"),
    "renamed pool": (renamed_pool, "2 nodes reassigned without a wipe"),
    "move": (moved, "1 node reassigned without a wipe"),
    "move to a late pool": (moved_to_a_late_pool, "1 node reassigned without a wipe"),
    "renamed cluster": (renamed_cluster, "No node changes hands"),
    "labelling pool": (lambda stack: stack.pools.update(web={"nodes": "svc2"}), "1 node reassigned without a wipe"),
    "rebuild": (
        lambda stack: stack.cluster.update(control_plane_nodes="svc2", allow_rebuild="svc1"),
        "The cluster is rebuilt; 5 nodes wiped",
    ),
}


@pytest.mark.parametrize(("edit", "verdict"), EDITS.values(), ids=EDITS)
def test_what_a_review_calls_wiped_is_what_the_update_wipes(stack, edit, verdict):
    edit(stack)
    preview = previewed(stack)
    stack.up(preview=False)
    assert facts(preview)["verdict"] == verdict
    assert announced(preview) == wiped(stack.sandbox)
    assert failing(preview) == {name for name, word in (("wipe", "wiped"), ("rebuild", "rebuilt")) if word in verdict}


def test_a_rebuild_costs_batch_nothing_for_the_nodes_that_rejoin(larger_stack):
    stack = larger_stack
    stack.cluster.update(control_plane_replicas=1, allow_rebuild="svc[1-3]")
    stack.pools["training"]["size"] = 1
    preview = previewed(stack)
    assert changes(preview)["cpu[01-03]"] == ("wipe", "pool general", "pool general")
    gained = {"name": "gpu", "cpus": 128, "gpus": 8}
    assert facts(preview)["partitions"] == [gained | {"before": totals(7), "after": totals(8)}]


def test_deleting_a_pool_spares_what_it_only_labelled_and_what_it_gave_back(stack):
    stack.pools["web"] = {"nodes": "svc2,cpu[08-09]"}
    stack.up(preview=False)
    stack.pools["web"]["exclude"] = "cpu09"
    stack.up(preview=False)
    del stack.pools["web"]
    assert changes(previewed(stack)) == {
        "cpu08": ("wipe", "pool web", "batch"),
        "svc2": ("move", "pool web", "cluster"),
    }


def test_a_node_that_is_down_is_wiped_later_and_that_counts(stack):
    stack.sandbox.nodes["cpu02"].crash()
    stack.sandbox.tick(10)
    stack.pools["general"]["size"] = 1
    preview = previewed(stack)
    assert "> **Leaving, wiped by a later update (1):** `cpu02`" in review(preview).stdout
    assert facts(preview)["partitions"] == []
    assert failing(preview) == {"wipe", "warning"}
    stack.up(preview=False)
    stack.sandbox.nodes["cpu01"].cut_off()
    assert facts(previewed(stack))["verdict"] == "No node changes hands; some are leaving; some are not Ready"


def test_a_deleted_pools_jobs_are_shown(stack, monkeypatch, tmp_path):
    job = stack.sandbox.operator.submit("gpu07", "tune", "nobody")
    monkeypatch.setenv("HOME", str(tmp_path))
    del stack.sandbox.environment["SPUR_AUTH_TOKEN"]
    stack.config["spur:caller"] = "root"
    stack.pools["extra"] = {"nodes": "gpu07", "busy_nodes": "share", "removal": {"ignore_jobs": True}}
    stack.up(preview=False)
    del stack.pools["extra"]
    assert [each["id"] for each in facts(previewed(stack))["jobs"]] == [job]


def test_a_replaced_claim_wipes_nothing(stack):
    claim = stack.state["pool", "training"]
    replaced = step(
        "PoolClaim",
        "training",
        "replace",
        claim.inputs,
        stack.preview(replaces=[("pool", "training")]).seen["pool", "training"],
    )
    assert facts(document([replaced]))["verdict"] == "No node changes hands"


def test_a_replaced_removal_is_not_counted_and_a_retry_shows_what_its_membership_will_do(stack):
    stack.pools["general"]["size"] = 1
    preview = previewed(stack)
    assert review(preview).stdout.endswith("Pulumi's resources: 2 to `update`.\n")
    steps = [each for each in json.loads(preview)["steps"] if "Claim" not in each["urn"]]
    assert changes(document(steps)) == {"cpu02": ("wipe", "pool general", "batch")}
    assert "Pool `general` retries an update" in review(document(steps)).stdout
    # With no removal to replace, the stored plan's wipe is one that has been done.
    assert changes(document([each for each in steps if "Membership" in each["urn"]])) == {}


def test_the_update_that_creates_a_removal_wipes_nothing(stack):
    del stack.state["pool-removal", "general"]  # as in a stack of release 0.2
    stack.pools["general"]["size"] = 1
    for effect, gone in (("wipe-later", set()), ("wipe", {"cpu02"})):
        preview = previewed(stack)
        stack.up(preview=False)
        assert changes(preview) == {"cpu02": (effect, "pool general", "batch")}
        assert (wiped(stack.sandbox), "wipe" in failing(preview)) == (gone, True)


def test_a_destroy_does_not_list_what_an_earlier_update_has_wiped(stack):
    stack.pools["general"]["size"] = 1
    stack.up(preview=False)
    preview = previewed(stack, destroy=True)
    assert fold(announced(preview)) == "cpu01,gpu01,svc[1-2]"
    history, note = facts(preview)["diagnostics"]
    assert history["code"] == "history-lost"
    assert (note["code"], "give back cpu02." in note["text"]) == ("removal-presumed", True)
    assert "wipe" in failing(preview)

    receipt = stack.state["pool-membership", "general"].outputs  # as release 0.2 left it
    receipt[keys.RECEIPT] = json.dumps(json.loads(receipt[keys.RECEIPT]) | {"released": {"cpu02": 2}})
    del stack.state["pool-removal", "general"]
    old = previewed(stack, destroy=True)
    assert (announced(old), facts(old)["diagnostics"]) == (announced(preview), [history])


def test_a_node_whose_removal_did_not_run_is_named_by_the_next_update_and_by_a_destroy(stack):
    stack.pools["general"]["size"] = 1
    stop_before_the_deletions(stack)
    assert announced(previewed(stack)) == {"cpu02"}
    assert "was to give back cpu02." in review(previewed(stack, destroy=True)).stdout
    preview = previewed(stack, destroy=True, show_replacement_steps=True)
    stack.destroy()
    assert announced(preview) == wiped(stack.sandbox) > {"cpu02"}


def test_without_kubernetes_a_removal_that_may_not_have_finished_counts_as_a_wipe(stepped):
    site = stepped(allow_admin_kubeconfig=False)
    stack = Stack(site, {"nodes": "svc[1-3]", "removal": {"allow_volume_loss": True}})
    stack.up(preview=False)
    stack.cluster["exclude"] = "svc3"
    stop_before_the_deletions(stack)
    preview = previewed(stack)
    assert facts(preview)["verdict"] == "No node changes hands; some are dropped, and may be wiped"
    assert '> **May be wiped:** `cluster "main": svc3 is dropped and still enrolled.' in review(preview).stdout
    assert failing(preview) == {"wipe", "warning"}
    stack.up(preview=False)
    assert wiped(site) == {"svc3"}


@pytest.mark.parametrize(
    ("reset", "effect", "words"), [(True, "wipe", "wiped"), (False, "stop", "taken down without a wipe")]
)
def test_deleting_a_cluster_takes_its_pools_along(stack, reset, effect, words):
    stack.cluster["reset_on_delete"] = reset
    stack.up(preview=False)
    preview = previewed(stack, destroy=True)
    stack.destroy()
    assert facts(preview)["verdict"] == f"The cluster is deleted; 2 pools deleted; 5 nodes {words}"
    assert changes(preview)["cpu[01-02]"] == (effect, "pool general", "batch")
    assert announced(preview) == wiped(stack.sandbox)
    assert failing(preview) == {"wipe"}


def test_a_destroy_that_a_retained_pool_will_refuse_says_so(stack):
    stack.pools["training"]["retained"] = True
    stack.up(preview=False)
    preview = previewed(stack, destroy=True)
    assert facts(preview)["verdict"].endswith("5 nodes wiped; a retained pool will refuse this")
    assert '> **Will be refused:** `pool "training" is retained, so' in review(preview).stdout
    with pytest.raises(ApplyFailed, match='holds the retained pool "training"'):
        stack.destroy()
    stack.sandbox.environment["SPUR_ALLOW_WIPE"] = "gpu01"
    stack.destroy()
    assert announced(preview) == wiped(stack.sandbox)


def test_a_retained_cluster_stays_and_its_pools_go_unless_they_are_retained(stack):
    stack.cluster["adopt"] = True
    stack.up(preview=False)
    stack.state["pool", "training"].retained = True
    preview = previewed(stack, destroy=True)
    stack.destroy()
    assert announced(preview) == wiped(stack.sandbox) == set(expand("cpu[01-02]"))
    assert "Cluster `main` leaves the stack" in review(preview).stdout
    assert "has checked no pod or volume" in review(preview).stdout


@pytest.mark.parametrize("marker", [keys.UNPLANNED, "04da6b54-80e4-46f7-96ec-b56ff0331ba9", "[secret]", {}, None])
def test_a_claim_without_a_plan_fails_closed(marker):
    preview = document([step("PoolClaim", "lent", new={keys.PLAN: marker})])
    assert (facts(preview)["verdict"], facts(preview)["complete"]) == ("The review is incomplete", False)
    assert review(preview).exit_code == 0
    assert failing(preview) == {"wipe", "rebuild", "warning"}


def test_a_failed_preview_never_reads_as_no_changes():
    result = review(document(error=["the controller is away"]))
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "## The preview failed")
    assert "the controller is away" in result.stdout


def test_warnings_are_listed_and_can_fail():
    preview = document(warning=["cpu01 is down"])
    assert "- `cpu01 is down`" in review(preview).stdout
    assert failing(preview) == {"warning"}


def test_pods_that_find_no_room_lead_the_review_and_can_fail():
    wipe = [growth(["gpu01"], effect="wipe")]
    pending = document(wipe, warning=["evictions: Deployment default/web will stay Pending. [pods-pending]"])
    text = review(pending).stdout
    assert text.startswith("## 1 node wiped; some pods find no room\n")
    assert "### Evictions\n\n- **Warning:** `evictions: Deployment default/web will stay Pending.`" in text
    for preview, code in (
        (pending, 3),
        (document(wipe, info=["evictions: it fits. [pods-rescheduled]"]), 0),
        (document(wipe, info=["evictions: none. [no-evictions]"]), 0),
        (document(wipe, info=["a. [pods-rescheduled]"], warning=["b. [evictions-unchecked]"]), 3),
        (document(wipe), 3),  # nothing was said of its pods
        (document(warning=["the new taint evicts. [pods-evicted]"]), 3),
        (document(warning=["the new taint evicts. [pods-evicted]"], info=["none. [no-evictions]"]), 0),
        (document([growth(["gpu01"])]), 0),
    ):
        assert review(preview, "--fail-on", "pending").exit_code == code


@pytest.mark.parametrize("late", [False, True])
def test_the_pods_of_a_deleted_pool_that_no_claim_saw_go_are_not_vouched_for(stack, late):
    stack.pools["training"]["late"] = late
    stack.up(preview=False)
    stack.pools = {"general": stack.pools["general"] | {"size": 1}}
    preview = json.loads(previewed(stack))
    preview["diagnostics"] = [{"severity": "info", "message": line} for line in stack.last.session.log.lines]
    assert facts(json.dumps(preview))["conditions"]["pending"] is late


def test_our_own_notes_are_shown_and_what_a_program_prints_is_not():
    notes = [
        {"message": "pulumi-spur: planned from the snapshot s.json, which is 2 hours old. [snapshot]"},
        {"message": "lent: + gpu05", "urn": "urn:pulumi:dev::site::spur:index:NodePool::lent"},
        {"message": "printed"},
    ]
    comment = review(json.dumps({"diagnostics": [note | {"severity": "info"} for note in notes]})).stdout
    assert re.findall("^- `(.*)`", comment, re.MULTILINE) == [notes[0]["message"].removesuffix(" [snapshot]")]


def test_pods_that_move_come_before_those_that_come_or_go():
    old, new = {"api-0": "n1", "api-1": "n2", "db-0": "n2"}, {"api-0": "n1", "api-2": "n3", "db-0": "n3"}
    preview = document([step("Placement", "apps", "update", {"assignments": old}, {"assignments": new})])
    assert [line for line in review(preview).stdout.splitlines() if "`apps`" in line] == [
        "| `apps` | `db-0` | `n2` | `n3` |",
        "| `apps` | `api-1` | `n2` | removed |",
        "| `apps` | `api-2` | new | `n3` |",
    ]


def test_other_peoples_words_stay_text(tmp_path):
    node, zone = "<b>@team|`x`&", HOSTILE.replace("\ud800", "")
    steps = [
        growth([node], zone=lambda _: zone, jobs=[Job(7, zone, zone, frozenset([node]))]),
        step("PoolClaim", zone, new={keys.PLAN: keys.UNPLANNED}),
        step("ZonePinning", zone, new={"pods": {HOSTILE: HOSTILE}}),
    ]
    comment = review(document(steps, warning=[HOSTILE], error=[HOSTILE]), "--svg", tmp_path / "fleet.svg").stdout
    blocks = MarkdownIt("commonmark").enable("table").parse(comment)
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close", "softbreak"}
    assert sum("@team" in span.content for span in spans if span.type == "code_inline") == 10
    assert not [span for span in spans if span.type == "text" and re.search("@|example|heading|<", span.content)]
    assert [block.type for block in blocks if "@team" in block.content and block.type != "inline"] == ["fence"]
    assert comment.replace("\n", "").isprintable()

    picture = ElementTree.parse(tmp_path / "fleet.svg").getroot()
    assert {tag.tag.partition("}")[2] for tag in picture.iter()} == {
        "svg",
        "title",
        "style",
        "rect",
        "path",
        "g",
        "text",
    }
    assert node in picture.itertext()


def test_a_change_of_250_nodes_is_not_cut():
    names = [f"rack{n % 7}-node{n * 7919 % 10007}x{n}" for n in range(250)]
    comment = review(document([growth(names, effect="wipe")])).stdout
    assert f"> **Wiped (250):** `{fold(names)}`" in comment


def test_any_change_fits_a_comment_and_keeps_the_verdict_and_the_count():
    wide = "\U0001f600" * 200
    names = [f"{wide}{n}x{n}" for n in range(1000)]
    jobs = [Job(n, wide, wide, frozenset(names[:3])) for n in range(300)]
    steps = [growth(names, zone=lambda n: f"{n}{wide}", jobs=jobs, effect="wipe")]
    steps += [step("Placement", f"{n}{wide}", new={"assignments": {wide: wide}}) for n in range(300)]
    comment = review(document(steps, warning=[f"{n}{wide * 20}" for n in range(300)])).stdout
    assert len(comment.encode()) <= 65_536
    assert comment.startswith("## 1,000 nodes wiped\n\n> [!CAUTION]\n> **Wiped (1,000):**")
    assert "Details were cut" in comment


@pytest.mark.parametrize(("size", "named"), [(20, True), (2000, False), (20_000, False)])
def test_the_picture_signs_each_change_and_stays_a_page(tmp_path, size, named):
    names = [f"gpu{n:05}" for n in range(size)]
    review(document([growth(names[:3], others=names[3:])]), "--svg", tmp_path / "fleet.svg")
    picture = ElementTree.parse(tmp_path / "fleet.svg").getroot()
    assert {"zone a", "pool training", "batch", "3 taken from batch", "gpu[00000-00002]"} <= set(picture.itertext())
    assert ("gpu00019" in picture.itertext()) == named
    assert len(picture.findall(".//*[@class='sign']")) == 3 + 1  # and the legend's
    assert int(picture.get("height")) < 500


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_preview_as_powershell_saves_it(tmp_path, encoding):
    preview = json.dumps(json.loads(document([growth(["gpu1"])])), indent=2)
    saved = codecs.encode(preview.replace("\n", "\r\n"), encoding)
    (tmp_path / "preview.json").write_bytes(saved)
    assert review(saved).stdout == review("", tmp_path / "preview.json").stdout == review(preview).stdout != ""


NO_PREVIEWS = {
    "is empty": " \n",
    'begins with "Previewing update (dev):"': "Previewing update (dev):\n  Type  Name\n",
    'begins with "warning: noise"': "warning: noise\n" + document(),
    "there is a Markdown fence": f"```json\n{document()}\n```",
    "not shown as it could be a secret": "eyJhbGciOi.made-up\n",
    "is not JSON": document()[:-9],
    "Extra data": document() + document(),
    "nested too deeply": '{"steps":' * 100_000,
    "no changeSummary": '{"version": 3, "deployment": {}}',
    "steps[0].urn is required": '{"steps": [{"op": "same"}], "changeSummary": {}}',
    'operation "recycle"': document([step("PoolClaim", "lent", "recycle")]),
    "is damaged": document([step("PoolClaim", "lent", new={keys.PLAN: '{"format": 1}'})]),
    '__drops of "lent" is damaged': document(
        [
            {"op": "delete", "urn": urn(kind, "lent"), "oldState": {"outputs": outputs}}
            for kind, outputs in (("PoolClaim", growth(["gpu1"])["newState"]["inputs"]), ("Removal", {keys.DROPS: "["}))
        ]
    ),
    "is not a host name": document([growth(["gpu1"])]).replace('{\\"gpu1', '{\\"gpu 1'),
    "Upgrade pulumi-spur": document([step("PoolClaim", "lent", new={keys.PLAN: '{"format": 99}'})]),
}


@pytest.mark.parametrize(("message", "text"), NO_PREVIEWS.items(), ids=list(NO_PREVIEWS))
def test_what_is_no_preview_gets_one_message(message, text):
    result = review(text)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**30)
    result = review("", tmp_path / "huge.json")
    assert result.exit_code == 1
    assert "larger than the limit" in result.stderr
