"""A file that stands in for the controller and Kubernetes in a preview. It holds what plans read, and no secret."""

import json
from dataclasses import asdict, replace
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from pydantic import AwareDatetime

from ..config import files
from ..errors import SpurError
from ..kubernetes.kubeconfig import Kubeconfig
from ..kubernetes.reader import KubernetesView
from ..plan.model import stored, upgrades
from ..plan.model.fleet import Abilities, Fleet, Queue
from ..plan.model.objects import NodeObject, Seen, StorageClass, Volume
from ..plan.model.pods import Budget, Pod
from ..plan.model.storage import KnownStorage, Storage
from .sources import Source

_ONE_A_LINE = {
    *("nodes", "jobs", "reservations", "components", "holders"),
    *("pods", "daemon_sets", "budgets", "volumes", "storage_classes"),
    *("claims", "attachments", "closing_pods"),
}


class Kubernetes(stored.Part):
    """What a snapshot holds of Kubernetes. It answers in place of a live `KubernetesView`."""

    server: str = ""
    objects: Seen = Seen()
    pods: tuple[Pod, ...] = ()
    daemon_sets: tuple[Pod, ...] | None = None
    budgets: tuple[Budget, ...] = ()
    volumes: tuple[Volume, ...] = ()
    storage_classes: tuple[StorageClass, ...] = ()
    storage: KnownStorage = KnownStorage()
    version: str = ""
    dra_gpus: dict[str, int] | None = None

    @property
    def nodes(self) -> dict[str, NodeObject]:
        """The Nodes, by name."""
        return self.objects.nodes

    @property
    def events(self) -> frozenset[str] | None:
        """None for "not known". Only `reconcile` asks, and that uses no snapshot."""
        return None

    def may_drain(self, *, past_budgets: bool) -> bool | None:
        """Return None for "not known": whoever took the snapshot may have other rights than whoever updates."""
        return None


class Snapshot(stored.Document):
    """Spur and Kubernetes at one moment. It answers in place of a live `Source`."""

    format: int = 2
    taken_at: AwareDatetime
    spur: Fleet
    queue: Queue | None = None
    k8s: Kubernetes | None = None

    @classmethod
    def upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the raw data of an earlier format in today's."""
        return upgrades.snapshot(data)

    @property
    def fleet(self) -> Fleet:
        """What the controller said."""
        return self.spur

    @cached_property
    def now(self) -> int:
        """The Unix time on this machine, and not that of the snapshot: the previewed update has yet to run."""
        return int(datetime.now(timezone.utc).timestamp())

    @property
    def age(self) -> float:
        """The seconds since it was taken."""
        return (datetime.now(timezone.utc) - self.taken_at).total_seconds()

    def kubeconfig_text(self, text_or_path: str) -> str | None:
        """Return the text of a program's kubeconfig, or None if that cannot be read here."""
        try:
            return Kubeconfig(text_or_path).text
        except SpurError:
            return None  # a machine with no route to the cluster need not have its credentials

    def kubernetes(self, kubeconfig: str | None, *, of_spur: bool = True) -> KubernetesView:
        """Return what it holds of Kubernetes.

        Unless Spur's own cluster is meant (`of_spur`), the kubeconfig must be for the server that it was taken of.
        """
        if self.k8s is None:
            raise SpurError("the snapshot has nothing of Kubernetes. Take it with `pulumi-spur snapshot --kubeconfig`")
        if not of_spur and Kubeconfig(kubeconfig or "").server != self.k8s.server:
            raise SpurError(f"the snapshot is of another Kubernetes cluster, at {self.k8s.server}")
        return self.k8s

    def text(self) -> str:
        """Return the file's text. It is sorted, with a line for each node, job and pod, so that two diff well."""
        return _laid_out(self.model_dump(mode="json"), "", "") + "\n"


def take(source: Source, view: KubernetesView | None) -> Snapshot:
    """Return a snapshot of this controller and, if there is a view of it, of Kubernetes."""
    now = datetime.now(timezone.utc).replace(microsecond=0)
    fleet = replace(source.fleet, abilities=Abilities(**asdict(source.fleet.abilities)))
    return Snapshot.model_construct(taken_at=now, spur=fleet, queue=source.queue, k8s=_copy(view) if view else None)


def read(path: str) -> Snapshot:
    """Return the snapshot in this file."""
    return stored.load(Snapshot, files.read_text(path, "the snapshot", files.LARGE), f"the snapshot {path}")


def _copy(view: KubernetesView) -> Kubernetes:
    """Read all that a snapshot holds from a live view of Kubernetes."""
    return Kubernetes.model_construct(
        server=view.server,
        objects=view.objects,
        pods=tuple(sorted(view.pods, key=lambda pod: (pod.namespace, pod.name))),
        daemon_sets=view.daemon_sets,
        budgets=view.budgets,
        volumes=view.volumes,
        storage_classes=view.storage_classes,
        storage=_copy_storage(view.storage),
        version=view.version,
        dra_gpus=view.dra_gpus,
    )


def _copy_storage(storage: Storage) -> KnownStorage:
    """Read every part of the storage but `may_close`, which is a right of whoever takes the snapshot."""
    return KnownStorage(
        claims=None if storage.claims is None else dict(storage.claims),
        attachments=None if storage.attachments is None else tuple(storage.attachments),
        provisioner=storage.provisioner,
        closing_pods=tuple(storage.closing_pods),
    )


def _laid_out(value: Any, key: str, indent: str) -> str:
    """Return the value under this key as indented JSON. Under a key of `_ONE_A_LINE`, each entry is one line."""

    def entry(inner: Any, inner_key: str) -> str:
        return json.dumps(inner, sort_keys=True) if key in _ONE_A_LINE else _laid_out(inner, inner_key, indent + " ")

    if isinstance(value, dict) and value:
        lines, ends = [f"{json.dumps(name)}: {entry(inner, name)}" for name, inner in sorted(value.items())], "{}"
    elif isinstance(value, list) and value and key in _ONE_A_LINE:
        lines, ends = [entry(inner, "") for inner in value], "[]"
    else:
        return json.dumps(value)
    return f"{ends[0]}\n{indent} " + f",\n{indent} ".join(lines) + f"\n{indent}{ends[1]}"
