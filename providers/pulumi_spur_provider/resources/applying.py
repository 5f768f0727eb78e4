"""From a resource's stored properties to a task that applies them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from .. import converge
from ..engine import keys
from ..plan.model import stored
from ..plan.model.claims import Claim
from ..run.session import Session
from ..spur.controller import within
from . import unattended
from .base import Props, speaking_for, urn_in

C = TypeVar("C", bound=Claim)


@contextmanager
def applying(
    session: Session, kind: type[C], props: Props, *, deleting: bool = False
) -> Iterator["converge.task.Task[C]"]:
    """Give a task for the claim that is stored in a resource's properties."""
    with speaking_for("pulumi-spur"):
        claim = stored.load(kind, props[keys.PLAN], "this resource's state")
    # The row of a resource that is being deleted may be gone, so those lines go to the stack's.
    urn = "" if deleting else urn_in(props)
    with working_on(session, claim, props[keys.TOKEN], props.get(keys.KUBECONFIG), urn) as task:
        if deleting and session.is_unattended:
            unattended.refuse_a_deletion()
        task.claim_is_stale = keys.STALE in props
        yield task


@contextmanager
def working_on(
    session: Session, claim: C, token: str, kubeconfig: str | None, urn: str = ""
) -> Iterator["converge.task.Task[C]"]:
    """Give a task for this claim. Its calls to Spur keep to its timeout, and its errors name the claim."""
    with speaking_for(claim.subject):
        task = converge.task.Task(session, claim, token, kubeconfig, urn)
        try:
            with within(task.time_left):
                task.stop_if_cancelled()
                yield task
                task.store_history()
        finally:
            task.disconnect()
