"""Histories of a site whose pools have terms and whose cluster has limits, and in which time passes."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from .auditor import PARTITION
from .machine import PLATFORM, POOLS, TEAM, Run, Site, runs, some_pool, some_stack
from .terms import HOURS_AHEAD, daily, instant, set_hour

TERMS = ("until", "schedule", "timezone")

windows = st.builds(daily, st.sampled_from([0, 2, 8, 22]), st.sampled_from([3, 10]), st.sampled_from([3, 0, 2, 5]))
# Here `until` is in hours from now.
some_terms = st.one_of(
    st.fixed_dictionaries(
        {"schedule": st.lists(windows, min_size=1, max_size=2), "timezone": st.sampled_from(list(HOURS_AHEAD))},
        optional={"until": st.sampled_from([9, 30])},
    ),
    st.fixed_dictionaries({"until": st.sampled_from([2, 9, 0])}),
)
some_takers = st.sampled_from([False, True, [TEAM], [PLATFORM]])
some_limits = st.sampled_from(
    [
        {"batch_floor": {PARTITION: 2}, "stacks": {TEAM: {"nodes": 1}, "*": {"nodes": 3}}},
        {"batch_floor": {PARTITION: 3}},
        {"stacks": {"*": {"nodes": 2}}},
        {"batch_floor": {PARTITION: "60%"}},
        {},
    ]
)
some_hours = st.sampled_from([3, 8, 1, 13])


class Loans(Site):
    # After one of these most updates are refused, and terms would seldom come into play.
    admin_takes_down = destroy = None

    @initialize(
        limits=some_limits,
        loans=st.fixed_dictionaries(dict.fromkeys(["first", "guest"], st.tuples(some_terms, some_takers))),
        size=st.sampled_from([1, 0, 2]),
        max_parallel=st.sampled_from([None, "100%"]),
    )
    def first_update(self, limits, loans, size, max_parallel):
        """The limits come after the first pool, which may thus be over them."""
        self.start("v0.12", max_parallel)
        self.stacks["platform"].pools = {"first": {"selector": {"class": "w"}, "size": size} | self.patience}
        self.set_terms("first", *loans["first"], Run())
        self.set_limits(limits, Run())
        self.set_terms("guest", *loans["guest"], Run(undo="if refused"))

    @rule(pool=some_pool, terms=some_terms, takers=some_takers, run=runs)
    def set_terms(self, pool, terms, takers, run):
        name = self.name_of(pool)
        had = self.stacks[POOLS[pool]].pools.get(name, {"selector": {"class": "w"}, "size": 1} | self.patience)
        inputs = {key: value for key, value in had.items() if key not in TERMS} | {"allow_takeover": takers}
        if "size" in inputs:  # which a schedule needs
            inputs |= terms
        if "until" in terms:
            inputs["until"] = instant(self.referee.hour + terms["until"])
        self.edit(POOLS[pool], run, {name: inputs})

    @rule(limits=some_limits, run=runs)
    def set_limits(self, limits, run):
        self.edit("platform", run, {}, limits=limits)

    @rule(hours=some_hours, stack=some_stack, run=runs)
    def time_passes(self, hours, stack, run):
        self.referee.hour += hours
        set_hour(self.sandbox, self.referee.hour)
        self.run(stack, run)

    @rule(hours=some_hours, at=st.integers(0, 2))
    def terms_race(self, hours, at):
        self.time_passes(hours, "platform", Run(("race", at, True)))

    @rule(steps=st.lists(some_hours, min_size=1, max_size=2))
    def both_reconcile(self, steps):
        for hours in steps:
            self.time_passes(hours, "platform", Run())
            self.run("team", Run())

    def once_faults_stop(self):
        """With all that has gone wrong still in the way, the terms get one more turn."""
        self.both_reconcile([8])
        super().once_faults_stop()
