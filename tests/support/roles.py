"""Kubernetes roles that lack some of the rights in examples/platform/rbac.yaml."""

from types import SimpleNamespace

import yaml

from . import kube


def without(*rights):
    """Return a role for `kube.with_role` that lacks these rights, each a verb and a resource: "list daemonsets"."""
    manifests = list(yaml.safe_load_all(kube.ROLE.read_text()))
    for manifest in filter(lambda each: "rules" in each, manifests):
        manifest["rules"] = [
            rule | {"verbs": [verb], "resources": [resource]}
            for rule in manifest["rules"]
            for verb in rule["verbs"]
            for resource in rule["resources"]
            if f"{verb} {resource}" not in rights
        ]
    return SimpleNamespace(read_text=lambda: yaml.safe_dump_all(manifests))


def without_the_history():
    """Return a role that has no right to the history's ConfigMaps, as the one of release 0.2."""
    manifests = list(yaml.safe_load_all(kube.ROLE.read_text()))
    for manifest in filter(lambda each: "rules" in each, manifests):
        manifest["rules"] = [rule for rule in manifest["rules"] if "history" not in str(rule.get("resourceNames"))]
    return SimpleNamespace(read_text=lambda: yaml.safe_dump_all(manifests))
