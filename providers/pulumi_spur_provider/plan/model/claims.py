"""A claim: the plan of a cluster or pool, as Pulumi's state keeps it. It is there before anything is touched."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from pydantic import Field, computed_field

from ..specs.inputs import Names, Naming
from ..specs.loans import NO_LIMITS, Limits
from ..specs.specs import ClusterSpec, MembershipSpec, PoolSpec
from ..syntax.diagnostics import quote
from ..syntax.hostlist import fold, natural
from ..syntax.node_names import SAME_NAMES
from . import upgrades
from .changes import CLUSTER, CONTROL_PLANE, OF_TERMS, OF_UPKEEP, Cause, NodeChange, Reason, nodes_of, pool_holder
from .fleet import Job, Machine
from .owners import Holder, HolderDetails
from .stored import Document, Part
from .terms import Term

C = TypeVar("C", bound="Claim")


class Member(Part):
    """One node of a claim: a member, or a node that the claim has dropped."""

    machine: Machine
    zone: str | None = None
    role: Literal["controller", "worker", "single"] = "worker"
    state: Literal["member", "joining", "leaving"] = "member"
    matches: bool = True
    borrowed: bool = False  # a worker of the cluster's scope, which a pool only labels
    cause: Cause = "edit"  # of the step that added it or, once it is dropped, of the step that dropped it
    dropped_in: int | None = None  # the revision in which the program dropped it
    dropped_for: Reason = "reselected"
    fault: str = ""  # what was wrong with it, if it was dropped as unhealthy
    taker: str | None = None  # the holder that asks for it now
    is_written_off: bool = False  # it is dropped, listed in `write_off` and still dead
    was_written_off: bool = False  # it has been so since it was dropped

    @property
    def inherited(self) -> bool:
        """Whether a deleted pool left this dropped node behind, so that no program of this stack dropped it."""
        return self.dropped_in is None

    @property
    def waits_if_blocked(self) -> bool:
        """Whether a blocker only delays this dropped node's removal, and fails no update.

        That is so for an automatic step. It is also so when an edit only made a term fall due sooner, and for a
        node that was written off, as nobody chooses when that comes back.
        """
        return self.cause == "automatic" or self.dropped_for in OF_TERMS or self.was_written_off

    def but(self, **changes: Any) -> "Member":
        """Return a copy with these fields changed, or this member itself if it has those values."""
        return self if changes.items() <= vars(self).items() else self.model_copy(update=changes)

    def labels_among(self, keys: Iterable[str]) -> list[tuple[str, str]]:
        """Return the key and the value of each of these Spur labels that it has."""
        return [(key, self.machine.labels[key]) for key in keys if key in self.machine.labels]

    def line(self, label_keys: Iterable[str]) -> str:
        """Return its one line in a diff, with the values of these Spur labels."""
        gpus = ", ".join(f"{number} x {kind}" for kind, number in sorted(self.machine.gpus.items()))
        parts = {
            "control plane": self.role == "controller",
            "control plane and worker": self.role == "single",
            f"zone {self.zone}": self.zone,
            **{f"{key} {value or quote(value)}": True for key, value in self.labels_among(label_keys)},
            gpus or f"{self.machine.cpus} CPUs": gpus or self.machine.cpus,
            "only labelled": self.borrowed,
            "no longer matches": not self.matches,
            self.state: self.state != "member",
        }
        return ", ".join(part for part, applies in parts.items() if applies) or "member"


class Allowance(Part):
    """The room that an update makes under the limits, by the nodes that it gives back."""

    returning: Names = frozenset()
    written_off: Names = frozenset()  # these make room under a stack's limit, and none under a floor
    drained: Names = frozenset()  # those of them that `repair` gives back, and that batch therefore cannot use
    # These two are from the time of the plan, as some nodes may have gone by the time that others are taken.
    lent: dict[str, int] = {}  # of each partition that has a floor
    held: dict[str, int] = {}  # the nodes and GPUs of the stack's pools


class Effects(Part):
    """What applying this revision does."""

    start: bool = False  # a new cluster
    outdates_kubeconfig: bool = False  # the program gives one, and a new cluster has a new CA
    changes: tuple[NodeChange, ...] = ()
    deletions: tuple[NodeChange, ...] = ()  # what this update's deleted pools will do, for a review to show
    jobs: tuple[Job, ...] = ()  # those on the nodes that are enrolled or wiped
    repairs: tuple[str, ...] = ()
    allowance: Allowance = Allowance.model_construct(lent={}, held={})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def enrol(self) -> Names:
        """The nodes that it enrols."""
        return nodes_of(self.changes, "enrol")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def wipe(self) -> Names:
        """The nodes that it wipes, also those whose earlier wipe is only unconfirmed."""
        return nodes_of(self.changes, "wipe")

    @property
    def newcomers(self) -> frozenset[str]:
        """The nodes that it enrols for the first time."""
        return nodes_of((change for change in self.changes if change.reason != "drift"), "enrol")

    @property
    def due(self) -> frozenset[str]:
        """The nodes whose wipe is known to be still to do."""
        return nodes_of((change for change in self.changes if change.reason != "unfinished"), "wipe")

    @property
    def write_offs(self) -> frozenset[str]:
        """The dead nodes whose volumes it puts on record, and whose Nodes it deletes."""
        return nodes_of(self.changes, "write off")

    def blocked_by(self, *codes: str) -> frozenset[str]:
        """Return the nodes that are deferred for one of these causes."""
        return nodes_of((change for change in self.changes if not set(codes).isdisjoint(change.blockers)), "defer")

    @property
    def has_work(self) -> bool:
        """Whether it enrols, wipes, writes off or repairs anything."""
        return bool(self.enrol or self.due or self.write_offs or self.repairs)


_NO_EFFECTS = Effects.model_construct()  # shared through a factory, as pydantic would copy a plain default each time


class Claim(Document):
    """The plan of a cluster or pool: its members, the nodes that it has dropped, and the steps to get there."""

    format: int = 3
    spec: MembershipSpec
    resource: str
    stack: str
    revision: int = 1  # rises whenever there is work, which is what makes the membership update
    incarnation: int = 1  # of the cluster; rises each time that one is started or adopted
    adoptions: int = 0  # rises when a pool's `adopt` is switched on, which accepts whatever cluster is there
    members: dict[str, Member] = {}
    releasing: dict[str, Member] = {}  # dropped by the program, and not yet seen to be gone
    takes: dict[str, str] = {}  # nodes being adopted or moved here, to the token that has them, or ""
    effects: Effects = Field(default_factory=lambda: _NO_EFFECTS)
    node_names: Naming = SAME_NAMES  # the cluster's
    anchor: str = ""  # the token of this stack's cluster or reference
    retained: bool = False  # it has retain_on_delete
    deleted_with: bool = False  # the program gives it deleted_with, so Pulumi may drop it without deleting it
    late: bool = False  # it is declared in an `apply`
    limits: Limits = Field(default_factory=lambda: NO_LIMITS)  # the cluster's, in the claim that records them
    term: Term | None = None  # the size that stood in for its own when it was planned
    timers: tuple[str, ...] = ()  # those that run once it is applied. Only the owner record says since when
    grew_for: str = ""  # the pods for which `autoscale` last added nodes, in words
    due_back: int | None = None  # the Unix time at which a term takes all its members, if none takes some before
    notices: dict[str, int] = {}  # the members that have notice, to the Unix time at which a term takes each

    @classmethod
    def upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the raw data of an earlier format in today's."""
        return upgrades.claim(data)

    def with_effects(self: C, **changes: Any) -> C:
        """Return the claim with these fields of its effects changed."""
        return self.model_copy(update={"effects": self.effects.model_copy(update=changes)})

    @property
    def size(self) -> int | None:
        """Its size when it was planned, with a term counted in: under `autoscale`, its least. None is every match."""
        return self.term.size if self.term else getattr(self.spec, "size", None)

    def added_by(self, cause: Cause) -> frozenset[str]:
        """Return the members that a step with this cause added, in this update or an earlier one."""
        return frozenset(name for name, member in self.members.items() if member.cause == cause)

    def dropped_for(self, *reasons: Reason) -> frozenset[str]:
        """Return the nodes that it has dropped for one of these reasons, and still holds."""
        return frozenset(name for name, member in self.releasing.items() if member.dropped_for in reasons)

    @property
    def owned(self) -> frozenset[str]:
        """The members that it may wipe: all but the workers of the scope that a pool only labels."""
        return frozenset(name for name, member in self.members.items() if not member.borrowed)

    @property
    def shown(self) -> dict[str, Member]:
        """The members once this revision is applied, with the dropped ones that cannot leave yet and may still work."""
        leaving = {name: each for name, each in self.releasing.items() if each.state == "leaving"}
        everyone = self.members | {name: member for name, member in leaving.items() if not member.is_written_off}
        return {name: everyone[name] for name in sorted(everyone, key=natural)}

    @property
    def shown_states(self) -> dict[str, tuple[object, ...]]:
        """What a diff says of each member, in values and not in words."""
        keys = self.shown_labels
        return {
            n: (m.role, m.zone, m.state, m.matches, m.borrowed, m.machine.gpus or m.machine.cpus, m.labels_among(keys))
            for n, m in self.shown.items()
        }

    @property
    def lines(self) -> dict[str, str]:
        """Each shown member's line in a diff."""
        keys = self.shown_labels
        return {name: member.line(keys) for name, member in self.shown.items()}

    @property
    def shown_labels(self) -> tuple[str, ...]:
        """The keys of the Spur labels that a diff shows, and so whose change makes a new revision."""
        return ()

    @property
    def subject(self) -> str:
        """Its name in a message, such as `pool "training"`."""
        raise NotImplementedError

    @property
    def in_words(self) -> str:
        """Its name as the source or the target of a step."""
        raise NotImplementedError

    def holder_of(self, name: str) -> str:
        """Return who has this member, as the source or the target of a step."""
        is_control_plane = isinstance(self, ClusterClaim) and name in self.control_plane
        return CONTROL_PLANE if is_control_plane else self.in_words

    def details(self, update: str = "") -> HolderDetails:
        """Return what other resources need to know of it, for the owner record. `update` is this run's id."""
        by_reason = defaultdict(set)
        by_cause: dict[str, dict[str, set[str]]] = {}
        for name, member in self.releasing.items():
            by_cause.setdefault(member.cause, {}).setdefault(member.dropped_for, set()).add(name)
            if member.dropped_for in OF_UPKEEP:
                by_reason[member.dropped_for].add(name)
        return HolderDetails(
            update=update,
            inputs=self.spec.model_dump(mode="json", exclude_defaults=True),
            anchor=self.anchor,
            retained=self.retained,
            deleted_with=self.deleted_with,
            late=self.late,
            releasing=frozenset(self.releasing),
            dropped_for={reason: frozenset(names) for reason, names in by_reason.items()},
            why_releasing=by_cause,
            grew_for=self.grew_for,
        )

    @property
    def speaks_for_cluster(self) -> bool:
        """Whether this claim is the one that records the cluster's `node_names` and `limits` for other stacks."""
        raise NotImplementedError

    def holder(self) -> Holder:
        """Return its entry in the owner record."""
        raise NotImplementedError

    def outputs(self) -> dict[str, Any]:
        """Return the outputs that programs see."""
        shown = self.shown
        by_zone = defaultdict(list)
        for name, member in shown.items():
            if member.state != "leaving":
                by_zone[member.zone or ""].append(name)
        return {
            "members": {name: {"role": m.role, "zone": m.zone, "state": m.state} for name, m in shown.items()},
            "hostlist": fold(self.members),
            "nodes_by_zone": dict(sorted(by_zone.items())),
        }


class Rebuild(Part):
    """What a rebuild replaces. Until the old cluster is down, the program can still go back to it."""

    previous: "ClusterClaim"
    drops: Names


class ClusterClaim(Claim):
    """The claim of a cluster, or of a reference to one that another stack owns."""

    spec: ClusterSpec
    control_plane: tuple[str, ...] = ()  # the etcd seed first
    origin: Literal["started", "adopted", "referenced"] = "started"
    founders: Names = frozenset()  # the scope that this incarnation was started with
    takes_from: str | None = None  # the token that had the cluster when we adopted it
    rebuild: Rebuild | None = None
    rebuild_spent: bool = False  # allow_rebuild has been used, which matters where the control planes stayed the same
    kubernetes: bool = False  # whether it has access
    has_pools: bool = False  # or has had. They have access, even if it has none
    had_access: bool = False  # in an earlier update

    @property
    def has_had_a_record(self) -> bool:
        """Whether it or a pool has had Kubernetes access, so that there may be an owner record."""
        return self.kubernetes or self.had_access or self.has_pools

    @property
    def subject(self) -> str:
        return f"cluster {quote(self.resource)}" if self.resource else "the cluster"

    @property
    def in_words(self) -> str:
        return CLUSTER

    @property
    def speaks_for_cluster(self) -> bool:
        return self.origin != "referenced"

    def holder(self) -> Holder:
        nodes = self.owned.union(self.releasing)
        return Holder(kind="cluster", name=self.resource, resource=self.resource, stack=self.stack, nodes=nodes)

    def outputs(self) -> dict[str, Any]:
        return super().outputs() | {
            "control_plane": list(self.control_plane),
            "incarnation": self.incarnation,
            "kubernetes": self.kubernetes,
        }


class PoolClaim(Claim):
    """The claim of a pool."""

    spec: PoolSpec
    home: str = ""  # the token of the cluster, if that is in this stack
    home_is_recorded: bool = False  # whether that cluster writes its token into the owner record
    sweeps: bool = False  # one resource in a stack looks for orphaned Nodes

    @property
    def subject(self) -> str:
        return f"pool {quote(self.spec.name)}"

    @property
    def in_words(self) -> str:
        return pool_holder(self.spec.name)

    @property
    def speaks_for_cluster(self) -> bool:
        return bool(self.home) and not self.home_is_recorded

    def holder(self) -> Holder:
        return Holder(
            kind="pool",
            name=self.spec.name,
            resource=self.resource,
            stack=self.stack,
            home=self.home,
            selects=self.spec.in_words,
            nodes=self.owned.union(self.releasing),
            labelled=frozenset(self.members) - self.owned,
        )

    @property
    def shown_labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.spec.pack_by, *self.spec.copy_labels))))

    @property
    def taints(self) -> list[dict[str, str]]:
        """Its taints, in the form of its output."""
        return [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in self.spec.taints]

    def outputs(self) -> dict[str, Any]:
        return super().outputs() | {"name": self.spec.name, "taints": self.taints}


class Receipt(Document):
    """What a membership has completed. A claim says only what was intended."""

    format: int = 2
    incarnation: int
    adoptions: int = 0
    identity: str | None = None  # of the Kubernetes cluster, where there is access
    members: Names = frozenset()  # those that were seen to be Ready
    # Up to release 0.2 a membership also removed nodes, and noted that in these two.
    released: dict[str, int | None] = {}  # node to the revision that dropped it
    unfinished: Names = frozenset()
    awaits_kubeconfig: bool = False  # the cluster was started, and the program's kubeconfig does not open it

    def has_released(self, claim: Claim) -> frozenset[str]:
        """Return the claim's dropped nodes that a membership of release 0.2 has removed already."""
        return frozenset(n for n, member in claim.releasing.items() if (n, member.dropped_in) in self.released.items())

    def covers(self, claim: Claim) -> bool:
        """Return whether this claim is about the cluster that the membership last worked on."""
        same = (self.incarnation, self.adoptions) == (claim.incarnation, claim.adoptions)
        return same and not self.awaits_kubeconfig
