"""Short histories of the providers' simulation. Each does a harm if one guard is missing, and none otherwise."""

from .auditor import PARTITION
from .faults import OVERTAKE, UNREACHABLE
from .machine import Run, Site
from .referee import PLAIN, Command
from .terms import daily, instant

SIZED = {"selector": {"class": "w"}}
GOES_ON = ("--continue-on-error",)


def begin(site, **pools):
    site.start("v0.12", None)
    edit(site, **pools)


def edit(site, run=None, stack="platform", **pools):
    site.edit(stack, run or Run(), {name: inputs and inputs | site.patience for name, inputs in pools.items()})


def destroy(site, fault=None, command=PLAIN):
    site.run("platform", Run(fault, command=command), destroy=True)


def named(*nodes, **options):
    return {"nodes": list(nodes)} | options


# Who may drop a node


def a_member_is_relabelled(site):
    begin(site, first=SIZED | {"size": 1})
    site.relabel(1, {"class": "other"})
    edit(site)


def two_stacks_race_for_a_node(site):
    begin(site)
    site.race_for_nodes(1, 0)


def a_removal_is_killed(site):
    begin(site, first=named("w1", "w2"))
    edit(site, Run(("crash before", 3, True)), first=named("w1"))
    site.once_faults_stop()


def a_cluster_starts(site):
    begin(site)


def an_admin_replaces_the_cluster(site):
    begin(site)
    Site.admin_takes_down(site, then_starts=True)
    destroy(site, command=Command(allowed=frozenset(["w5"])))


# What is on the node


def a_dropped_node_has_a_volume(site):
    begin(site, first=named("w1", "w2"))
    site.bind_a_volume(2)
    edit(site, first=named("w1"))


def a_cluster_with_no_access_drops_a_node_with_a_volume(site):
    site.start("v0.12", None)
    platform = site.stacks["platform"]
    platform.cluster |= {"manage_kubernetes": False}
    site.set_scope({"s2", "w1"}, Run())
    site.bind_a_volume(1)
    site.set_scope({"s2"}, Run())


# Wipes come last


def a_node_moves_to_a_late_pool(site):
    begin(site, first=named("w1", "w2"))
    site.start_a_pod(2)
    edit(site, first=named("w1"), second=named("w2", late=True))


def a_node_moves_to_a_hidden_pool_that_is_left_out(site):
    begin(site, first=named("w1", "w2"), second=named("w3"))
    edit(site, Run(part=("target whole", 0)), first=named("w1"), second=named("w2", "w3", unknown=("nodes",)))


def a_green_node_is_never_ready(site):
    begin(site, first=named("w1"))
    site.start_a_pod(1)
    site.go_from_blue_to_green("never", (), Run(command=Command(GOES_ON, frozenset(["w1"]))))


# Evidence


def a_pool_shrinks_with(command):
    def script(site):
        begin(site, first=named("w1", "w2"))
        edit(site, Run(command=command), first=named("w1"))

    return script


def a_late_pool_is_missing_with(arguments):
    def script(site):
        begin(site, first=named("w1", late=True))
        edit(site, Run(command=Command(arguments, cuts_short=True)))

    return script


def a_removal_is_cancelled(site):
    begin(site, first=named("w1", "w2"))
    edit(site, Run(("cancel", 1, True)), first=named("w1"))


def a_removal_is_overtaken(site):
    begin(site, first=named("w1", "w2"))
    edit(site, Run((OVERTAKE, 1)), first=named("w1"))


def a_deletion_is_overtaken(site):
    begin(site, first=named("w1"))
    edit(site, Run((OVERTAKE, 1)), first=None)


# A teardown


def a_destroy_is_overtaken(site):
    begin(site, first=named("w1"))
    destroy(site, (OVERTAKE, 0))


def a_destroy_excludes_something(site):
    begin(site)
    destroy(site, command=Command(("--exclude", "urn")))


def a_cluster_with_a_guest_is_destroyed(site, fault=None):
    begin(site)
    edit(site, stack="team", guest=named("w1"))
    destroy(site, fault)


def a_cluster_is_destroyed_in_an_outage(site):
    a_cluster_with_a_guest_is_destroyed(site, (UNREACHABLE,))


def a_cluster_with_a_retained_pool_is_destroyed(site):
    begin(site, first=named("w1", retained=True))
    destroy(site)


def a_cluster_with_a_stray_is_destroyed(site):
    begin(site)
    site.admin_adds(0)
    destroy(site)


# Terms and limits


def a_pool_grows_past(limits):
    def script(site):
        begin(site)
        site.set_limits(limits, Run())
        edit(site, first=SIZED | {"size": 3})

    return script


def two_stacks_race_for_the_last_node_over_the_floor(site):
    begin(site)
    site.set_limits({"batch_floor": {PARTITION: 5}}, Run())
    site.stacks["team"].pools = {"guest": named("w2") | site.patience}
    edit(site, Run(("race", 0, True)), first=named("w1"))


def a_guest_adopts_from_a_pool_that_forbids_it(site):
    begin(site, first=named("w1", allow_takeover=False))
    edit(site, stack="team", guest=named("w1", adopt=True))


def a_loan_has_an_hour_left(site):
    begin(site, first=named("w1", until=instant(4)))
    site.time_passes(3, "platform", Run())


def a_window_opens_over_the_floor(site):
    begin(site, first=SIZED | {"size": 1, "schedule": [daily(8, 3, 5)]})
    site.set_limits({"batch_floor": {PARTITION: 3}}, Run())
    site.time_passes(8, "platform", Run())
