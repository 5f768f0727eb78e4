"""Which entries a write of the owner record makes, and the loans and hours that follow from them."""

from itertools import count
from types import SimpleNamespace

import pytest

from pulumi_spur_provider.plan.model import history, stored
from pulumi_spur_provider.plan.model.claims import Member, PoolClaim
from pulumi_spur_provider.plan.model.fleet import Machine
from pulumi_spur_provider.plan.model.history import Entry, History, Month, Recent
from pulumi_spur_provider.plan.model.owners import Holder, HolderDetails, OwnerRecord, WriteOff
from pulumi_spur_provider.plan.ownership import changing_hands
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.status import accounts
from pulumi_spur_provider.plan.syntax import times

START = times.moment("2027-03-01T00:00+00:00")
MACHINE = Machine(gpus={"mi300x": 8})


class Books:
    """An owner record that is edited hour by hour, with its history."""

    def __init__(self):
        self.record, self.entries, self.hour, self.ids = OwnerRecord(), [], 0, count()

    def now(self):
        return START + self.hour * times.HOUR

    def holding(self, token, nodes="", labelled="", **details):
        kind = "cluster" if token == "cluster" else "pool"
        holder = Holder(kind=kind, name=token, resource=token, stack="s", nodes=nodes, labelled=labelled)
        return self.record.with_holder(token, holder, HolderDetails(**details)).dated(token, self.record, self.now)

    def write(self, after, members=(), enrolled=("w1",), **member):
        members = dict.fromkeys(members, Member(**{"machine": MACHINE} | member))
        claim = PoolClaim.model_construct(spec=PoolSpec.model_construct(), members=members)
        write = changing_hands.Write(self.record, after, claim, enrolled)
        new = changing_hands.entries(write, self.now(), lambda: str(next(self.ids)))
        self.record, self.entries, self.hour = after, self.entries + new, self.hour + 1
        return [(entry.action, entry.cause, entry.why) for entry in new]

    def loans(self, complete_since=0, enrolled=("w1",)):
        fleet = SimpleNamespace(machines={"w1": MACHINE}, enrolled=enrolled)
        return accounts.loans(History(self.entries, self.record, complete_since), fleet, self.now())

    def hours(self, *arguments, **named):
        found = accounts.by_account(self.loans(*arguments, **named), accounts.Span(0, self.now()), by_pool=True)
        totals = (accounts.usage(*each) for each in found.items())
        return {each.account.pool: (each.node_hours, each.gpu_hours) for each in totals}


def test_a_rename_and_a_lost_gpu_do_not_change_what_was_borrowed_before():
    books = Books()
    assert books.write(books.holding("p", "w1"), ["w1"], enrolled=())[0][0] == "lend"
    renamed = books.record.edited(holders={"p": books.record.holders["p"].model_copy(update={"name": "q"})})
    assert books.write(renamed, ["w1"], machine=Machine(gpus={"mi300x": 4})) == [("move", "edit", "renamed")]
    assert books.hours() == {"p": (1, 8), "q": (1, 4)}


@pytest.mark.parametrize(
    ("then", "hours"),
    [("stays", {"p": 5}), ("leaves", {}), ("is recorded again", {"p": 6}), ("0.2 takes it", {"p": 3, "old": 2})],
)
def test_a_loan_that_no_entry_ends_is_marked_and_counts_while_the_node_stayed(then, hours):
    books = Books()
    books.write(books.holding("p", "w1"), ["w1"], enrolled=())
    books.hour = 3
    books.record, books.hour = books.holding("old", "w1") if then == "0.2 takes it" else OwnerRecord(), 5
    if then == "is recorded again":
        assert books.write(books.holding("p", "w1"), ["w1"])[0][0] == "adopt"
    enrolled = () if then == "leaves" else ("w1",)
    assert {pool: each[0] for pool, each in books.hours(enrolled=enrolled).items()} == hours
    assert books.loans(enrolled=enrolled)[0].lacks_its_end


def test_a_node_moves_from_and_to_a_cluster_that_has_no_entry():
    books = Books()
    assert books.write(books.holding("p", labelled="w1"), ["w1"], borrowed=True)[0][0] == "move"
    assert books.write(books.holding("p")) == [("move", "edit", "left the pool")]


def test_a_worker_of_the_scope_counts_for_the_pool_that_labels_it_and_never_twice():
    books = Books()
    books.write(books.holding("cluster", "w1"), ["w1"])
    assert books.write(books.holding("p", labelled="w1"), ["w1"])[0][0] == "move"
    assert books.write(books.holding("p", labelled="w1", timers={"spare 1": 0}), ["w1"]) == []
    assert books.write(books.holding("p")) == [("move", "edit", "left the pool")]
    assert books.hours() == {None: (2, 16), "p": (2, 16)}


def test_a_node_that_is_written_off_counts_no_longer():
    books = Books()
    books.write(books.holding("p", "w1"), ["w1"])
    books.write(books.holding("p", "w1", releasing="w1", why_releasing={"edit": {"written off": "w1"}}))
    assert books.write(books.record.with_details(write_offs={"w1": WriteOff()}))[0][0] == "write off"
    books.hour += 100
    assert books.hours() == {"p": (2, 16)}
    assert books.write(books.record.without_node("p", "w1"), enrolled=()) == [("return", "edit", "written off")]
    assert books.hours() == {"p": (2, 16)}


def test_a_node_that_a_deleted_pool_leaves_behind_is_nobodys_until_the_cluster_takes_it():
    books = Books()
    books.write(books.holding("p", "w1", releasing="w1", why_releasing={"edit": {"pool deleted": "w1"}}), ["w1"])
    assert books.write(books.record.without_holder("p")) == [("abandon", "edit", "pool deleted")]
    assert books.write(books.holding("cluster", "w1", releasing="w1"))[0][0] == "adopt"
    assert books.hours() == {None: (1, 8), "p": (1, 8)}


@pytest.mark.parametrize("has_ended", [True, False])
@pytest.mark.parametrize(("has_since", "hours"), [(True, 10), (False, 4)])
def test_a_loan_from_before_the_history_begins_at_the_records_since(has_ended, has_since, hours):
    books = Books()
    books.record, books.hour = books.holding("p", "w1"), 10
    if not has_since:
        books.record = books.record.with_details(holders={})
    if has_ended:
        books.write(books.record.without_node("p", "w1"), enrolled=())
    assert books.hours(START + 6 * times.HOUR) == {"p": (hours, 8 * hours)}


def entry(number, when):
    return Entry(id=str(number), time=when, nodes="w1", action="lend", cause="edit", why="resized")


def test_a_month_keeps_each_entry_once_and_gives_way_after_13_months():
    next_april, next_may = (times.moment(f"2028-{month}-01T00:00+00:00") for month in ("04", "05"))
    assert history.oldest_kept(next_may - 1) == START
    assert history.place_of(next_may) == history.place_of(START) != history.place_of(next_april)
    march = Month().with_entries([entry(1, START)]).with_entries([entry(1, START), entry(2, START + 1)])
    assert [each.id for each in march.entries] == ["1", "2"]
    assert [each.id for each in march.with_entries([entry(3, next_may)]).entries] == ["3"]


def test_entries_that_cannot_be_moved_out_stay_few_and_the_history_says_what_it_lacks():
    recent = Recent(entries=tuple(entry(number, START + number) for number in range(1000)))
    recent = recent.with_entries([entry(1000, START + 1000)], room=10**6)
    assert len(recent.with_entries([entry(1001, START + 1001)], room=2000).dump_shortest()) <= 2000
    assert history.MOST_RECENT_BYTES - 1000 < len(recent.dump_shortest()) < history.MOST_RECENT_BYTES + 1000
    assert (recent.entries[-1].id, recent.complete_since) == ("1000", recent.entries[0].time)
    assert accounts.known_since(History([], OwnerRecord(), recent.complete_since), [], START) == recent.complete_since


def test_what_a_later_release_adds_to_an_entry_is_carried_along():
    text = Month(entries=(entry(1, START),)).dump_shortest().replace('"why"', '"cost":3,"why"')
    assert '"cost":3' in stored.load(Month, text, "").with_entries([entry(2, START)]).dump_shortest()


def test_a_run_whose_clock_is_a_second_behind_does_not_write_before_the_last_entry():
    recent = Recent().with_entries([entry(1, START)], room=10**6)
    recent = recent.without(recent.entries)
    assert [recent.time_of_next(START + seconds) - START for seconds in (-1, 0, 1)] == [0, 0, 1]
