"""What goes into the packer and what comes out."""

from collections.abc import Iterable
from dataclasses import dataclass

Vector = tuple[int, ...]
"""Millicores, bytes and GPUs. Inside the packer, pod slots follow."""

RESOURCES = range(4)
GPUS, SLOTS = 2, 3


@dataclass(frozen=True)
class Item:
    """One replica of a service."""

    demand: Vector
    allowed: frozenset[int]
    """The bins that it may be newly put in."""
    group: str | None = None
    """Items of one group prefer distinct bins."""
    previous: int | None = None
    """The bin that it runs on now. It may stay there even if that bin is not in `allowed`."""

    def may_use(self, bin_: int) -> bool:
        """Return whether the item may be in this bin: it is allowed there, or runs there already."""
        return bin_ in self.allowed or bin_ == self.previous


@dataclass(frozen=True)
class Shortfall:
    """A proof that no packing exists: `items` can only go to `bins`, and need more of `resource` than those have.

    For one item that fits nowhere, `available` is what the largest of `bins` has. If no resource rules it out alone,
    `bins` are those that are large enough in the resources before `resource`.
    """

    items: tuple[int, ...]
    bins: frozenset[int]
    resource: int
    needed: int
    available: int


@dataclass(frozen=True)
class Packing:
    """The packer's result."""

    bins: tuple[int | None, ...]
    """Each item's bin, or None for those that the best attempt left out."""
    impossible: bool
    """Whether it is proved that the items do not all fit."""
    shortfall: Shortfall | None
    """The proof, if it is a lack of one resource."""


def fits(demand: Vector, room: Vector) -> bool:
    """Return whether the room is enough in every resource."""
    return demand[0] <= room[0] and demand[1] <= room[1] and demand[2] <= room[2] and demand[3] <= room[3]


def plus(a: Vector, b: Vector) -> Vector:
    """Add two vectors. The resources are written out, as that is faster than a loop."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def minus(a: Vector, b: Vector) -> Vector:
    """Subtract `b` from `a`."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


def total(vectors: Iterable[Vector]) -> Vector:
    """Return the sum of the vectors."""
    cpu = memory = gpus = slots = 0
    for vector in vectors:
        cpu += vector[0]
        memory += vector[1]
        gpus += vector[2]
        slots += vector[3]
    return cpu, memory, gpus, slots
