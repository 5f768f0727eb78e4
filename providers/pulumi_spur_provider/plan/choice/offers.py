"""The nodes that a program's clusters and pools drop, which another one of them may take with no wipe."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Offers:
    """The nodes that this update drops, or that an earlier one dropped and that are still in the cluster."""

    givers: dict[str, str] = field(default_factory=dict)  # each node, to the token that has it on record
    deleted: tuple[str, ...] = ()  # the tokens of this stack's pools that the program no longer declares
    automatic: frozenset[str] = frozenset()  # the nodes that a pool drops with no edit
    tied: frozenset[str] = frozenset()  # those that never move, as for a local volume or a write-off

    def is_of_a_deleted_pool(self, name: str) -> bool:
        """Return whether the node is offered only because its pool is absent from the program."""
        return self.givers[name] in self.deleted
