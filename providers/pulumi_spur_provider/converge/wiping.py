"""The only calls that wipe. Each takes a permit from the gate."""

from ..errors import ControllerError
from ..plan.rules.gate import RemovalPermit, TeardownPermit
from ..spur.controller import Controller

MOST_STALE_PERMITS = 5  # in a row, each after a wait for a busy API server


def remove(controller: Controller, permit: RemovalPermit, drain_seconds: int) -> None:
    """Have Spur drain and reset one node, and take it out of the cluster."""
    controller.remove(permit.name, drain_seconds, force=permit.force)


def take_down(controller: Controller, permit: TeardownPermit) -> None:
    """Have Spur take the cluster down. A lost reply is no error if the cluster is down afterwards."""
    try:
        controller.down(reset=permit.reset)
    except ControllerError as error:
        if error.is_refusal or controller.status().running:  # else only the reply was lost
            raise
