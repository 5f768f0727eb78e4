"""How much of a node a Placement may fill."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..model.pods import CPU, MEMORY, SLOTS, Pod
from ..scheduling.hosting import Host
from ..syntax.quantity import MIB
from .packing import Item, Packing, Vector, pack
from .placement_spec import Reserve


class Room(NamedTuple):
    """An amount of each resource: millicores, bytes, GPUs and pod slots."""

    cpu: int = 0
    memory: int = 0
    gpus: int = 0
    slots: int = 0

    def less(self, taken: "Room") -> "Room":
        """Return what is left once `taken` is subtracted, and never less than 0."""
        return Room(*(max(room - used, 0) for room, used in zip(self, taken, strict=True)))


def taken_by(requests: Iterable[Vector]) -> Room:
    """Return the room that pods with these requests take, with one slot each."""
    return Room(*map(sum, zip(*((*each, 1) for each in requests), strict=True)))


def as_reserved(host: Host, reserve: Reserve) -> Room:
    """Return a node's room by Spur's figures, less the reserve. This is the same in every preview."""
    return _of_machine(host).less(Room(reserve.cpu, reserve.memory))


def when_empty(host: Host, reserve: Reserve, daemons: Iterable[Pod]) -> Room:
    """Return a node's room when it runs only DaemonSets' pods.

    The reserve stands for what the kubelet and DaemonSets take. So the larger of the two is subtracted, and not both.
    """
    # We use Spur's count of GPUs, as the device plugin may not run yet.
    allocatable = Room(host.allocatable.get(CPU, 0), host.allocatable.get(MEMORY, 0), *_of_machine(host)[2:])
    return Room(*map(min, as_reserved(host, reserve), allocatable.less(taken_by(pod.requests for pod in daemons))))


def pack_into(items: Sequence[Item], rooms: Sequence[Room], effort: float = 1.0) -> Packing:
    """Run the packer with these rooms as its bins."""
    return pack(items, [room[:3] for room in rooms], [room.slots for room in rooms], effort=effort)


def _of_machine(host: Host) -> Room:
    assert host.member is not None
    machine = host.member.machine
    return Room(machine.cpus * 1000, machine.memory_mb * MIB, machine.gpu_count, host.allocatable.get(SLOTS, 0))
