"""One claim's connections, deadline and voice, while it is applied or deleted."""

from collections.abc import Callable, Iterable, Iterator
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
from ..plan.syntax.diagnostics import Report, as_lines
from ..retry import retry
from ..run.session import Session
from ..run.sources import workloads

_POLL_SECONDS = 1.0

C = TypeVar("C", bound=Claim, covariant=True)


def is_outage(error: SpurError) -> bool:
    return isinstance(error, KubernetesError | ControllerError) and error.is_outage


class Task(Generic[C]):
    def __init__(self, session: Session, claim: C, token: str, kubeconfig: str | None, urn: str = "") -> None:
        self.session = session
        self.controller = session.controller
        self.claim = claim
        self.claim_is_stale = False  # --target has left it out, and the program says something else by now
        self.added_by_edit = claim.added_by("edit")  # if one of these does not become Ready, the update fails
        self.token = token
        self.api: Api | None = None
        self.kubeconfig = kubeconfig  # the program's. Without one, the controller is asked
        self.sees_other_pools = True
        self._served_kubeconfig: str | None = None
        self._urn = urn
        self._last_progress = ""
        self._deadline = session.clock.now() + claim.spec.timeout

    def connect(self, instead: str | None = None) -> None:
        self.disconnect()
        kubeconfig = instead or self.kubeconfig
        self._served_kubeconfig = None if kubeconfig else self.controller.admin_kubeconfig()
        self.api = Api(kubeconfig or self._served_kubeconfig or "", why_over=self.session.lifetime.why_over)

    def disconnect(self) -> None:
        if self.api:
            self.api.close()
        self.api = None

    @property
    def busy_answers(self) -> int:
        return self.api.busy_answers if self.api else 0

    def fleet(self) -> Fleet:
        return self.controller.fleet(only=self.claim.members.keys() | self.claim.releasing.keys())

    def observe(self, fleet: Fleet) -> Observation:
        observed = self.observe_with(fleet, self._reader(self.api) if self.api else None)
        if not self.sees_other_pools and naming.unexplained(observed):  # whose it is depends on every member's Node
            self.sees_other_pools = True
            return self.observe(fleet)
        return observed

    def owners(self, fleet: Fleet) -> Observation:
        """The site without its Nodes."""
        return self.observe_with(fleet, OwnersReader(self.api) if self.api else None)

    def read_nodes(self) -> dict[str, NodeObject]:
        """Return the Nodes that `site` would have, without a look at the owner record."""
        return self._reader(self.api).nodes if self.api else {}

    def overlook_other_pools(self) -> None:
        """Where a small pool takes nodes from batch and does nothing else, theirs have no bearing on it."""
        claim = self.claim
        only_grows = isinstance(claim, PoolClaim) and not (claim.releasing or claim.takes or claim.effects.repairs)
        self.sees_other_pools = not only_grows or len(claim.members) > MOST_READ_BY_NAME

    def _reader(self, api: Api) -> Reader:
        if self.sees_other_pools:
            return Reader(api)
        return PoolReader(api, self.token, set(map(self.claim.node_names.of, self.claim.members)))

    def observe_with(self, fleet: Fleet, reader: Reader | None) -> Observation:
        claim = self.claim
        observed = Observation(
            fleet,
            self.token,
            Unreachable("it was not connected to") if self.has_access else Unmanaged(),
            clock=self.controller.time,
            command=lambda: self.session.command,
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
        return replace(
            observed,
            kubernetes=reader.objects,
            workloads=cache(partial(workloads, reader)),
            node_names=node_names,
            earlier_updates=self.session.update.earlier or frozenset(),
        )

    @property
    def has_access(self) -> bool:
        return not isinstance(self.claim, ClusterClaim) or self.claim.kubernetes

    def connect_and_look(self, fleet: Fleet, pauses: Iterable[float]) -> Observation:
        attempt = partial(self.connect_and, partial(self.observe, fleet))
        return retry(attempt, on=SpurError, when=self.waits_for_api, pauses=pauses, sleep=self.pause)

    def connect_and(self, look: Callable[[], Observation], instead: str | None = None) -> Observation:
        self.connect(instead)
        try:
            return look()
        except KubernetesError as error:
            if not self._has_reconnected_after(error):
                raise
        return look()

    def waits_for_api(self, error: SpurError) -> bool:
        if is_outage(error):
            self.progress(f"waiting for the Kubernetes API: {error}")
        return is_outage(error)

    def _has_reconnected_after(self, error: KubernetesError) -> bool:
        """The run's one kubeconfig may be of a control plane that has stopped since, or of an earlier cluster."""
        if not (self._served_kubeconfig and (failed := self.api)):
            return False
        self.controller.forget_kubeconfig(self._served_kubeconfig)
        self.connect()
        return not (error.is_outage and self.api and self.api.server == failed.server)

    def pauses_until_timeout(self) -> Iterator[float]:
        while not self.expired:
            yield _POLL_SECONDS

    def edit_record(self, edit: Callable[[OwnerRecord], OwnerRecord]) -> None:
        if self.api:
            record.update(self.api, edit)

    def record_node_names(self) -> None:
        if self.api and self.claim.speaks_for_cluster:
            record.write_node_names(self.api, self.claim.node_names)

    def edit_nodes(self, fleet: Fleet, judge: Callable[[Observation], list[Edit]]) -> None:
        def attempt(api: Api) -> None:
            reader = self._reader(api)
            for edit in judge(self.observe_with(fleet, reader)):
                nodes.apply(api, edit, reader.raw_nodes.get(edit.name))

        if self.api:
            compare_and_swap(partial(attempt, self.api), "a Node")

    def with_status(self, fleet: Fleet) -> Fleet:
        return replace(fleet, cluster=self.controller.status())

    def polls(self) -> Iterator[ClusterStatus]:
        """The status, again and again until the deadline. A controller may be away for a while, to elect a leader."""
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
        self.session.clock.sleep(seconds)
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        if why := self.session.lifetime.why_over():
            raise SpurError(why)

    def time_left(self) -> float:
        return min(self._deadline - self.session.clock.now(), self.claim.spec.timeout)

    @property
    def expired(self) -> bool:
        return self.time_left() <= 0

    def restart_timeout(self) -> None:
        self._deadline = self.session.clock.now() + self.claim.spec.timeout

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """A drain, a reset or a teardown has a deadline of its own, and its time comes on top of the timeout."""
        now = self.session.clock.now
        left, self._deadline = self._deadline - now(), now() + seconds
        try:
            yield
        finally:
            self._deadline = now() + left

    def progress(self, text: str) -> None:
        if text != self._last_progress:
            self._last_progress = text
            self.session.log.write("progress", f"{self.claim.subject}: {text}", self._urn)

    def note(self, text: str) -> None:
        self.session.log.write("note", f"{self.claim.subject}: {text}", self._urn)

    def warn(self, text: str) -> None:
        self.session.log.write("warning", f"{self.claim.subject}: {text}", self._urn)

    def enforce(self, check: Callable[[Report], None]) -> None:
        report = Report()
        check(report)
        if report.errors:
            raise SpurError(as_lines(report.errors))
        for warning in report.warnings:
            self.session.log.write("warning", warning.line(self.claim.subject), self._urn)
