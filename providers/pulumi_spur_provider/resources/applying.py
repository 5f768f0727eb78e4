"""From a resource's stored properties to a task that applies them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..converge.task import Task
from ..engine import keys
from ..plan.model import stored
from ..plan.model.claims import Claim
from ..run.session import Session
from ..spur.controller import within
from .base import Props, speaking_for, urn_in

C = TypeVar("C", bound=Claim)


@contextmanager
def applying(session: Session, kind: type[C], props: Props, *, deleting: bool = False) -> Iterator[Task[C]]:
    with speaking_for("pulumi-spur"):
        claim = stored.load(kind, props[keys.PLAN], "this resource's state")
    with speaking_for(claim.subject):
        if deleting:
            session.refuse_deletion_if_cut_short(late=claim.late)
        # The row of a resource that is being deleted may be gone, so those lines go to the stack's.
        urn = "" if deleting else urn_in(props)
        task = Task(session, claim, props[keys.TOKEN], props.get(keys.KUBECONFIG), urn, stale=keys.STALE in props)
        try:
            with within(task.time_left):
                task.stop_if_cancelled()
                yield task
        finally:
            task.disconnect()
