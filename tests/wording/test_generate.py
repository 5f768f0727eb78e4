"""What `generate` prints, and the warning for labels and taints that were set by hand."""

from plan.test_generate import LABELS_OF_PROGRAMS
from plan.test_lost_labels import DEDICATED, TEAM, TOLERATES, one_of_two_swapped, selecting, swapped
from pulumi_spur_provider.plan.syntax.labels import POOL, ZONE
from support import wording
from support.hand_made import HandMadeSite


def shown(site):
    generated = site.generate()
    return f"{generated.text or ''}{wording.shown(generated.report, 'generate')}"


def test_programs_notes_and_refusals():
    mixed = HandMadeSite("svc[1-3],w[1-6]", "svc[1-3]", "{}.lan").mark("w[1-2]", TEAM, "gpu:NoSchedule")
    mixed.mark(
        "w3", {"node-role.kubernetes.io/ingress": "", "example.com/network-class": "public", "tier": "front-end"}
    )
    mixed.mark("w4", {"host": "w4", ZONE: "a"}, f"{ZONE}=a:NoSchedule").down.add("w4")
    del mixed.objects["w6.lan"]
    whole = HandMadeSite("").mark("w[1-2]", TEAM)
    whole.drain("w2")
    owned, zoned = HandMadeSite(), HandMadeSite().mark("w1", {ZONE: "east"})
    owned.generate()
    owned.up()
    zoned.relabel("w1", zone="a")
    teams = HandMadeSite().mark("w[1-2]", dict.fromkeys(LABELS_OF_PROGRAMS, "x"))
    for number, team in enumerate("abcd", 1):
        teams.mark(f"w{number}", {"team": team})
    sites = {
        "Three control planes and two pools": mixed,
        "The whole fleet": whole,
        "Four teams of one node, and labels of programs": teams,
        "A stack owns it": owned,
        "Other host names": HandMadeSite("svc1,w[1-2]", host_name="host-{}"),
        "Another zone": zoned,
        "A pool that is not on record": HandMadeSite().mark("w1", {POOL: "old"}),
    }
    wording.check("generate", {title: shown(site) for title, site in sites.items()})


def test_set_by_hand():
    sites = {
        "A label": swapped(TEAM, (), selecting(TEAM)),
        "A taint": swapped({}, (DEDICATED,), TOLERATES),
        "Both, and a zone": swapped(TEAM | {ZONE: "a"}, (DEDICATED,), TOLERATES | selecting(TEAM | {ZONE: "a"})),
        "Members that differ": one_of_two_swapped(TEAM | {ZONE: "a"}, (DEDICATED,), {"team": "web", ZONE: "b"}, ()),
    }
    wording.check("set_by_hand", {title: wording.shown(site.preview().report, "") for title, site in sites.items()})
