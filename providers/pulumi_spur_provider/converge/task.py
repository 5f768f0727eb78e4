"""The connections, deadline and log that are used while one claim is applied or deleted."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Generic, TypeVar

from ..errors import ControllerError, KubernetesError, SpurError
from ..kubernetes import nodes, record
from ..kubernetes.api import Api, compare_and_swap
from ..kubernetes.reader import MOST_READ_BY_NAME, OwnersReader, PoolReader, Reader
from ..plan.model.claims import Claim, ClusterClaim, PoolClaim
from ..plan.model.fleet import ClusterStatus, Fleet
from ..plan.model.objects import NodeObject
from ..plan.model.observation import Observation, Unmanaged, Unreachable
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import naming
from ..plan.nodes.node_objects import Edit
from ..plan.rules import grace
from ..plan.rules.authority import SUPERSEDED
from ..plan.rules.case import Grace
from ..plan.syntax.diagnostics import Report, as_lines, coded
from ..retry import retry
from ..run.session import Session
from ..run.sources import workloads
from .history import HistoryKeeper

_POLL_SECONDS = 1.0

C = TypeVar("C", bound=Claim, covariant=True)


def is_outage(error: SpurError) -> bool:
    """Return whether a server is dead or starting, as opposed to one that refuses us."""
    return isinstance(error, KubernetesError | ControllerError) and error.is_outage


def refuse_if_superseded(observed: Observation) -> None:
    """Stop if a later update of this stack has run. Going on could undo its work, or end it instead."""
    if observed.is_overtaken:
        raise SpurError(coded(SUPERSEDED, "superseded"))


class Task(Generic[C]):
    """The work on one claim: its connections to Spur and Kubernetes, its deadline, and its lines in the log."""

    def __init__(self, session: Session, claim: C, token: str, kubeconfig: str | None, urn: str = "") -> None:
        self.session = session
        self.controller = session.controller
        self.claim = claim
        self.claim_is_stale = False  # --target has left the claim out, and the program has changed since
        self.added_by_edit = claim.added_by("edit")  # if one of these does not become Ready, the update fails
        self.token = token
        self.api: Api | None = None
        self.kubeconfig = kubeconfig  # the program's. Without one, the controller is asked
        self.reads_all_nodes = True  # False leaves out the Nodes of other pools
        self.nodes_last_seen: Mapping[str, NodeObject] = {}
        self._spurs_kubeconfig: str | None = None  # the one in use, if the controller gave it
        self._enrolled = frozenset[str]()  # the nodes that it last knew to be in the cluster
        self._graces: tuple[Observation, Mapping[str, Grace]] | None = None
        self._urn = urn
        self._history = HistoryKeeper(session.update, self.controller.time, self.warn)
        self._last_progress = ""
        self._deadline = session.clock.now() + claim.spec.timeout

    def connect(self, other_kubeconfig: str | None = None) -> None:
        """Connect to Kubernetes anew: with `other_kubeconfig`, else the program's, else the one that Spur serves."""
        self.disconnect()
        kubeconfig = other_kubeconfig or self.kubeconfig
        self._spurs_kubeconfig = None if kubeconfig else self.controller.admin_kubeconfig()
        text = kubeconfig or self._spurs_kubeconfig or ""
        self.api = Api(text, why_over=self.session.lifetime.why_over, kept=self.session.kept_objects)

    def disconnect(self) -> None:
        """Close the connection to Kubernetes, if there is one."""
        if self.api:
            self.api.close()
        self.api = None

    @property
    def busy_answers(self) -> int:
        """How often Kubernetes has answered "busy" on this connection. Each answer made us wait."""
        return self.api.busy_answers if self.api else 0

    def fleet(self) -> Fleet:
        """Read from Spur the cluster's status, and the claim's own nodes."""
        return self.controller.fleet(only=self.claim.members.keys() | self.claim.releasing.keys())

    def observe(self, fleet: Fleet) -> Observation:
        """Return a fresh observation: this fleet, with the owner record and the Nodes as they are now."""
        observed = self.observe_with(fleet, self._new_reader(self.api) if self.api else None)
        if not self.reads_all_nodes and naming.unexplained(observed):  # only all Nodes can tell whose it is
            self.reads_all_nodes = True
            return self.observe(fleet)
        return observed

    def observe_owners(self, fleet: Fleet) -> Observation:
        """Return a fresh observation with the owner record, and without reading any Node."""
        return self.observe_with(fleet, OwnersReader(self.api) if self.api else None)

    def graces(self, observed: Observation) -> Mapping[str, Grace]:
        """Return the grace of each dropped node that has one. It is worked out once for each observation."""
        if self._graces is None or self._graces[0] is not observed:
            self._graces = observed, grace.of_dropped_nodes(self.claim, observed)
        return self._graces[1]

    def skip_other_pools_if_safe(self) -> None:
        """Stop reading other pools' Nodes if this is a small pool that only takes nodes from batch.

        Those Nodes cannot matter to it, and an update of many pools would read each Node once for every pool.
        """
        claim = self.claim
        only_grows = isinstance(claim, PoolClaim) and not (claim.releasing or claim.takes or claim.effects.repairs)
        is_small = len(claim.members) <= MOST_READ_BY_NAME
        self.reads_all_nodes = not (only_grows and is_small)

    def _new_reader(self, api: Api) -> Reader:
        """Return a reader of all Nodes, or of all but other pools' if those are skipped."""
        if self.reads_all_nodes:
            return Reader(api)
        return PoolReader(api, self.token, set(map(self.claim.node_names.of, self.claim.members)))

    def observe_with(self, fleet: Fleet, reader: Reader | None) -> Observation:
        """Return an observation of this fleet and of what `reader` reads. Without a reader, Kubernetes is unseen."""
        claim = self.claim
        observed = Observation(
            fleet,
            self.token,
            Unreachable("it was not connected to") if self.has_access else Unmanaged(),
            clock=self.controller.time,
            command=lambda: self.session.command,
            is_unattended=self.session.is_unattended,
            update=self.session.update.id,
            program=self.session.program,
            resource=claim.resource,
            holder=claim.in_words,
            stack=claim.stack,
            anchor=claim.anchor or getattr(claim, "home", self.token),
            node_names=claim.node_names,
        )
        if reader is None:
            return observed
        # The record's names come first: they may have changed since a claim that is being deleted was planned.
        node_names = reader.objects.node_names or claim.node_names
        self.session.update.note_first_look(reader.objects.record)
        self.nodes_last_seen, self._enrolled = reader.objects.nodes, fleet.enrolled
        return replace(
            observed,
            kubernetes=reader.objects,
            workloads=cache(partial(workloads, reader)),
            node_names=node_names,
            earlier_updates=self.session.update.earlier or frozenset(),
        )

    @property
    def has_access(self) -> bool:
        """Whether the claim uses Kubernetes. A pool always does."""
        return not isinstance(self.claim, ClusterClaim) or self.claim.kubernetes

    def connect_and_observe(self, fleet: Fleet, pauses: Iterable[float]) -> Observation:
        """Connect and return a fresh observation. During an outage, try again after each of `pauses`."""
        attempt = partial(self.connect_and_call, partial(self.observe, fleet))
        return retry(attempt, on=SpurError, when=self.is_worth_waiting_for, pauses=pauses, sleep=self.pause)

    def connect_and_call(self, observe: Callable[[], Observation], other_kubeconfig: str | None = None) -> Observation:
        """Connect and return what `observe` gives. If Spur's kubeconfig fails, ask Spur anew and try once more."""
        self.connect(other_kubeconfig)
        try:
            return observe()
        except KubernetesError as error:
            if not self._reconnect_through_spur(error):
                raise
        return observe()

    def is_worth_waiting_for(self, error: SpurError) -> bool:
        """Return whether this error is an outage that may pass. If so, say that we are waiting."""
        if is_outage(error):
            self.progress(f"waiting for the Kubernetes API: {error}")
        return is_outage(error)

    def _reconnect_through_spur(self, error: KubernetesError) -> bool:
        """Replace Spur's kubeconfig after it has failed, and return whether another try could succeed.

        A run asks for it only once, so it may be of a control plane that has stopped since, or of an earlier cluster. A
        kubeconfig from the program is never replaced.
        """
        failed = self.api
        if not self._spurs_kubeconfig or failed is None:
            return False
        self.controller.forget_kubeconfig(self._spurs_kubeconfig)
        self.connect()
        is_same_server = self.api is not None and self.api.server == failed.server
        return not (error.is_outage and is_same_server)

    def pauses_until_timeout(self) -> Iterator[float]:
        """Yield the seconds to pause between tries, until the deadline."""
        while not self.expired:
            yield _POLL_SECONDS

    def edit_record(self, edit: Callable[[OwnerRecord], OwnerRecord]) -> None:
        """Change the owner record by compare-and-swap, so `edit` may be called again. Without access, do nothing."""
        if self.api:
            self._history.edit_record(self.api, self.claim, self._enrolled, edit)

    def record_departure(self, name: str) -> None:
        """Take a node that has left the cluster out of the owner record."""
        self._enrolled -= {name}
        self.edit_record(lambda record: record.without_node(self.token, name))

    def store_history(self) -> None:
        """Move the history's recent entries out of the owner record, unless another task will. A failure only warns.

        If each pool did that, an update of many pools would read the month once for each.
        """
        if self.session.update.is_last_to_finish(self.token) and self.api:
            self._history.move_out(self.api)

    def record_node_names(self) -> None:
        """Write `node_names` beside the owner record, if this claim speaks for the cluster."""
        if self.api and self.claim.speaks_for_cluster:
            record.write_node_names(self.api, self.claim.node_names)

    def edit_nodes(self, fleet: Fleet, find_edits: Callable[[Observation], list[Edit]]) -> None:
        """Read the Nodes, and make the edits that `find_edits` returns. Start again if a Node changes meanwhile."""

        def attempt(api: Api) -> None:
            reader = self._new_reader(api)
            for edit in find_edits(self.observe_with(fleet, reader)):
                nodes.apply(api, edit, reader.raw_nodes.get(edit.name))

        if self.api:
            compare_and_swap(partial(attempt, self.api), "a Node")

    def with_status(self, fleet: Fleet) -> Fleet:
        """Return this fleet with the cluster's status read afresh."""
        return replace(fleet, cluster=self.controller.status())

    def poll_status(self) -> Iterator[ClusterStatus]:
        """Yield the cluster's status, with a pause between reads, until the deadline.

        An outage of the controller is waited out, as it may be electing a leader.
        """
        while True:
            try:
                yield self.controller.status()
            except ControllerError as error:
                if not is_outage(error) or self.expired:
                    raise
                self.progress("waiting for the controller to answer")
            if self.expired:
                return
            self.pause()

    def pause(self, seconds: float = _POLL_SECONDS) -> None:
        """Sleep, and then raise if the run was cancelled."""
        self.session.clock.sleep(seconds)
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        """Raise if the run was cancelled, or its engine is gone."""
        if why := self.session.lifetime.why_over():
            raise SpurError(why)

    def time_left(self) -> float:
        """Return the seconds until the deadline, and never more than the claim's `timeout`."""
        return min(self._deadline - self.session.clock.now(), self.claim.spec.timeout)

    @property
    def expired(self) -> bool:
        """Whether the deadline has passed."""
        return self.time_left() <= 0

    def restart_timeout(self) -> None:
        """Move the deadline to one whole `timeout` from now."""
        self._deadline = self.session.clock.now() + self.claim.spec.timeout

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Give the block a deadline of its own, `seconds` from now. Its time does not count against the outer one."""
        now = self.session.clock.now
        left, self._deadline = self._deadline - now(), now() + seconds
        try:
            yield
        finally:
            self._deadline = now() + left

    def progress(self, text: str) -> None:
        """Show what the task is doing, unless the last line said the same."""
        if text != self._last_progress:
            self._last_progress = text
            self.session.log.write("progress", f"{self.claim.subject}: {text}", self._urn)

    def note(self, text: str) -> None:
        """Write a note under the claim's name."""
        self.session.log.write("note", f"{self.claim.subject}: {text}", self._urn)

    def warn(self, text: str) -> None:
        """Write a warning under the claim's name."""
        self.session.log.write("warning", f"{self.claim.subject}: {text}", self._urn)

    def enforce(self, check: Callable[[Report], None]) -> None:
        """Run one of the planner's checks. Raise its errors if it has any, and otherwise log its warnings."""
        report = Report()
        check(report)
        if report.errors:
            raise SpurError(as_lines(report.errors))
        for warning in report.warnings:
            self.session.say(warning, self.claim.subject, self._urn)
