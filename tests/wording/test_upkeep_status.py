"""What `fleet`, `fleet --check` and a review say of `autoscale` and `repair`."""

from dataclasses import replace

from cli.test_review import review
from plan import test_upkeep_problems as sites
from plan.test_autoscale import autoscaled, grown_and_emptied
from plan.test_reach import previewed
from plan.test_repair import label_a_gpu, repaired
from pulumi_spur._cli import fleet_text
from pulumi_spur_provider.plan.status import holdings, problems
from support import wording
from support.rounds import Site


def shown(site, after=0, **seen):
    """Return the pool's paragraph, and what a check finds."""
    site.wait(after)
    found = holdings.list_holdings(replace(site.observe(), **seen))
    paragraph = fleet_text.render(found, None, None).split("\n\n")[3]
    return f"{paragraph}\n{wording.shown(problems.find(found, sites.GRACE), 'fleet')}"


def of_autoscale():
    site = Site(p=autoscaled(most=3))
    site.scale(4, unschedulable_since=site.now)
    yield "pods wait", shown(site)
    yield "and no round comes", shown(site, "20m")
    site.round()
    yield "at its max", shown(site)
    yield "a viewer who may not list pods", shown(site, workloads=sites.forbidden)
    site = Site(p=autoscaled(spare=1, schedule=sites.WINDOW, until="2027-01-20T00:00Z"))
    yield "a window, an end and a spare", shown(site)
    yield "its loan has ended", shown(site, "5d")
    site = grown_and_emptied(4)
    site.scale(1)
    site.add_volume("gpu04")
    site.round()
    site.scale(0)
    yield "spare nodes", shown(site, "1h")
    site.round()
    yield "their hold is over", shown(site, "1h")
    yield "and no round gives them back", shown(site, "20m")
    yield "a pod has called a removal off", shown(sites.called_off())


def of_repair():
    site = repaired()
    site.crash("gpu01")
    yield "a node has just died", shown(site)
    site.round()
    yield "a round has found it", shown(site, "5m")
    yield "it is due", shown(site, "30m")
    yield "and no round replaces it", shown(site, "30m")
    yield "it is replaced, and still down", shown(sites.replaced_and_down())
    for title in sites.HOLDS:
        site = sites.held_back(title)
        site.round()
        yield f"held back by {title}", shown(site, "30m")
    site = repaired(replace_drained=True)
    site.drain("gpu[01-03]")
    yield "a drained rack", shown(site)


def test_fleet():
    wording.check("fleet_upkeep", dict((*of_autoscale(), *of_repair())))


def previews():
    site = Site(p={"size": 2})
    site.scale(4)
    yield "both are turned on", previewed(site, autoscale={"max": 8}, repair=True)
    site = Site(limits={"batch_floor": {"gpu": 7}}, p={"size": 5})
    yield "a floor bounds them", previewed(site, autoscale={"max": 8}, repair={"replace_drained": True})
    yield "a new pool with a window", previewed(Site(), **autoscaled(1, 16, schedule=sites.WINDOW))
    yield "a pool that is declared late", previewed(Site(p={"size": 2}), shows_the_pool=False, autoscale={"max": 8})
    site = Site(p=autoscaled(size=3, most=8, spare=1, repair={"replace_drained": True}))
    label_a_gpu(site)
    site.round()
    site.drain("gpu02")
    site.scale(5)
    site.wait("30m")
    yield "a round that grows and repairs", previewed(site, is_unattended=True)
    site = grown_and_emptied(2)
    site.round()
    site.wait("2h")
    yield "a round that shrinks", previewed(site, is_unattended=True)


def test_review():
    wording.check("review_upkeep", {title: review(preview).stdout for title, preview in previews()})
