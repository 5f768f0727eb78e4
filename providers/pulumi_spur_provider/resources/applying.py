"""From a resource's stored properties to a task that applies them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..converge import teardown
from ..converge.task import Task
from ..engine import keys
from ..errors import SpurError
from ..plan.model import stored
from ..plan.model.claims import Claim, ClusterClaim, Receipt
from ..run.session import Session
from ..spur.controller import within
from .base import Props, speaking_for, urn_in

C = TypeVar("C", bound=Claim)


@contextmanager
def applying(session: Session, kind: type[C], props: Props, *, deleting: bool = False) -> Iterator[Task[C]]:
    with speaking_for("pulumi-spur"):
        claim = stored.load(kind, props[keys.PLAN], "this resource's state")
    with speaking_for(claim.subject):
        if deleting and session.refused:
            raise SpurError("is not deleted, as a plan was refused in this update: the resource may only be renamed.")
        # The row of a resource that is being deleted may be gone, so those lines go to the stack's.
        task = Task(session, claim, props[keys.TOKEN], props.get(keys.KUBECONFIG), "" if deleting else urn_in(props))
        try:
            with within(task.time_left):
                yield task
        finally:
            task.disconnect()


def delete_cluster(task: Task[ClusterClaim], receipt: Receipt | None) -> None:
    """While the program holds the cluster, a deletion is half of a rename or a replacement, and takes nothing down."""
    if task.session.cluster is None:
        teardown.delete(task, receipt)
