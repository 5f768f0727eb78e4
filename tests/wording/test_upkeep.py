"""What rounds and previews say of `autoscale` and `repair`."""

from dataclasses import replace

from plan.test_autoscale import autoscaled, grown_and_emptied
from plan.test_repair import label_a_gpu, repaired
from support import plans, wording
from support.rounds import Site

SHOWN_ELSEWHERE = ("needs-device-plugin", "no-evictions")


def shown(run):
    notes = [each for each in run.report.notes if each.code not in SHOWN_ELSEWHERE]
    return wording.shown(replace(run.report, notes=notes), 'pool "p"')


def of_growth():
    site = Site(p=autoscaled(most=3))
    site.scale(4)
    yield "a person's preview", site.up()
    site.join_seconds = 400
    yield "growing, up to max", site.round()
    yield "nodes on their way", site.round("5m")
    site = Site(limits={"batch_floor": {"gpu": 12}}, p=autoscaled(spare=1))
    yield "a floor holds a spare back", site.round()
    site = Site(p=autoscaled())
    site.drain("gpu[01-12]")
    site.scale(1)
    site.scale(2, "huge", gpus=16)
    site.scale(1, "elsewhere", pool="other")
    yield "pods that grow nothing", site.round()
    site = grown_and_emptied(1)
    site.scale(1, unchecked=("a resource claim",))
    yield "a pod beside an empty node", site.round()
    site = Site(a=autoscaled(), p=autoscaled())
    site.scale(1, pool=None)
    yield "two pools suit a pod", site.round()


def of_shrinking():
    site = grown_and_emptied(4)
    site.scale(1)
    site.add_volume("gpu04")
    site.round()
    site.scale(0)
    yield "spare nodes", site.round("1h")
    yield "the hold is over for two", site.round("1h")


def of_repair():
    site = repaired()
    site.crash("gpu01")
    yield "a dead node", site.round()
    yield "it is replaced", site.round("30m")
    site.crash("gpu[02-03]")
    yield "an outage", site.round("5m")
    site = repaired(limits={"stacks": {"*": {"nodes": 5}}}, max_unhealthy=2)
    site.crash("gpu01")
    label_a_gpu(site, "gpu02")
    site.add_volume("gpu02")
    site.round()
    yield "a limit, and a local volume", site.round("30m")
    site = repaired(replace_drained=True)
    site.drain("gpu[01-03]")
    yield "a drained rack", site.round()
    site = repaired(1)
    site.join_seconds = 10**6
    site.change("gpu01", registered=False, kubelet="never", ready=False)
    yield "no new node registers", [site.round("30m") for _ in range(9)][-1]


def of_bad_values():
    for given in (
        {"autoscale": {"max": 4}, "repair": True},
        autoscaled(size=3, most=2),
        autoscaled(most=2, schedule=[{"start": "0 1 * * *", "duration": "2h", "size": 3}]),
        {"size": 0, "autoscale": True},
        {"size": 0, "autoscale": {"hold": 2, "min": 1}},
        {"size": 0, "repair": {"max_unhealthy": 0, "after": "soon"}},
        {"size": 0, "repair": "sometimes"},
    ):
        yield str(given), plans.pool(partition="gpu", at="2027-01-16T00:00Z", **given)


def test_autoscale_and_repair():
    examples = (*of_growth(), *of_shrinking(), *of_repair(), *of_bad_values())
    wording.check("upkeep", {title: shown(run) for title, run in examples})
