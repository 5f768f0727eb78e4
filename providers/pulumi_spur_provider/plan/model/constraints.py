"""What a pod requires of its Node, and of the pods around it. Every check of that goes through these."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..syntax.labels import Requirement, Taint

Selector = tuple[Requirement, ...]  # all must hold
Affinity = tuple[Selector, ...]  # a Node must meet one term, if there are any
Manifest = Mapping[str, Any]  # a piece of a Kubernetes object

NODE_NAME = "metadata.name"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_NOTHING: Selector = (Requirement(NODE_NAME, "In"),)


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    """Return whether these labels meet every requirement of the selector."""
    for requirement in selector:  # noqa: SIM110, as this is twice as fast, and runs for each pod and budget
        if not requirement.holds(labels):
            return False
    return True


def admits(affinity: Affinity, node: str, labels: Mapping[str, str], unread: Collection[str] = ()) -> bool:
    """Return whether the Node with this name and these labels meets the affinity.

    `unread` has the keys of labels that are not known yet. If such a label is missing, it rules nothing out.
    """
    facts = {**labels, NODE_NAME: node}
    return not affinity or any(
        all(each.holds(facts) or (each.key in unread and each.key not in facts) for each in term) for term in affinity
    )


def in_words(affinity: Affinity) -> str:
    """Return an affinity as text, for a message."""
    return " or ".join(" and ".join(map(str, term)) for term in affinity)


@dataclass(frozen=True)
class Toleration:
    """A pod's toleration of taints."""

    key: str = ""  # any, if empty
    effect: str = ""  # any, if empty
    value: str | None = None  # any, if None

    def covers(self, taint: Taint) -> bool:
        """Return whether it matches this taint."""
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and self.value in (None, taint.value)


def repelling(taints: Iterable[Taint], tolerations: Collection[Toleration]) -> list[Taint]:
    """Return those of these taints that keep out a pod with these tolerations."""
    return [taint for taint in taints if taint.repels and not any(each.covers(taint) for each in tolerations)]


@dataclass(frozen=True)
class Peers:
    """The pods that an affinity or a spread constraint is about.

    Two Nodes count as the same place if they have the same value for the label `topology_key`.
    """

    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None  # selects more namespaces, by the label that has their name

    def include(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Return whether a pod in this namespace and with these labels is one of them."""
        chosen = self.namespace_selector is not None and selects(self.namespace_selector, {NAMESPACE_NAME: namespace})
        return (chosen or namespace in self.namespaces) and selects(self.selector, labels)


@dataclass(frozen=True)
class Spread:
    """A topology spread constraint that the scheduler may not break."""

    peers: Peers
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


def equal_to(labels: Mapping[str, str]) -> Selector:
    """Return the selector that requires exactly these values of these labels."""
    return _equal_to(*labels.items())


@lru_cache(maxsize=1024)  # many pods have the same selectors
def _equal_to(*pairs: tuple[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(pairs))


def label_selector(raw: Manifest | None) -> Selector:
    """Return the selector for a Kubernetes LabelSelector. An absent one selects nothing, and an empty one all."""
    if raw is None:
        return _NOTHING
    return equal_to(raw.get("matchLabels") or {}) + tuple(map(_requirement, raw.get("matchExpressions") or ()))


def node_selector(raw: Manifest) -> Affinity:
    """Return the affinity for a Kubernetes NodeSelector. An empty term matches no Node."""
    return tuple(
        tuple(map(_requirement, (term.get("matchExpressions") or []) + (term.get("matchFields") or []))) or _NOTHING
        for term in raw.get("nodeSelectorTerms") or ()
    )


def required_of_nodes(spec: Manifest) -> Affinity:
    """Return a pod spec's node selector and required node affinity, as one affinity."""
    selector = equal_to(spec.get("nodeSelector") or {})
    terms = node_selector((spec.get("affinity") or {}).get("nodeAffinity", {}).get(REQUIRED, {}))
    return tuple(selector + term for term in terms or [()] if selector + term)


def required_of_pods(spec: Manifest, kind: str, namespace: str) -> tuple[Peers, ...]:
    """Return the required terms of a pod spec's `podAffinity` or `podAntiAffinity`, whichever `kind` names."""
    return tuple(
        Peers(
            term["topologyKey"],
            label_selector(term.get("labelSelector")),
            tuple(term.get("namespaces") or (() if "namespaceSelector" in term else (namespace,))),
            label_selector(term["namespaceSelector"]) if "namespaceSelector" in term else None,
        )
        for term in (spec.get("affinity") or {}).get(kind, {}).get(REQUIRED, ())
    )


def required_spread(spec: Manifest, namespace: str, labels: Mapping[str, str]) -> tuple[Spread, ...]:
    """Return the spread constraints that the scheduler must keep, for a pod with this spec and these labels."""
    return tuple(
        Spread(
            Peers(
                each["topologyKey"],
                label_selector(each.get("labelSelector"))
                + equal_to({key: labels[key] for key in each.get("matchLabelKeys", ()) if key in labels}),
                (namespace,),
            ),
            each.get("maxSkew", 1),
            each.get("minDomains", 1),
            each.get("nodeAffinityPolicy") != "Ignore",
            each.get("nodeTaintsPolicy") == "Honor",
        )
        for each in spec.get("topologySpreadConstraints") or ()
        if each.get("whenUnsatisfiable") != "ScheduleAnyway"
    )


def _requirement(raw: Manifest) -> Requirement:
    return Requirement(raw["key"], raw["operator"], tuple(raw.get("values") or ()))
