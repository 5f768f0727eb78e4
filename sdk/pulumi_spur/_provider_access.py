"""Where a Kubernetes provider applies its resources, so that we can look at them in the same place."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pulumi
from pulumi import Output
from pulumi.output import Unknown

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import values

_SETTINGS = ("kubeconfig", "context", "cluster", "namespace", "render_yaml_to_directory")


@dataclass(frozen=True)
class Access:
    kubeconfig: str | None  # None if only the provider can use its credentials
    namespace: str | None = None  # of a resource that names none


async def access_of(provider: pulumi.ProviderResource | None) -> Access | None:
    """None if it applies nothing for now: it only renders YAML, or a setting has no value yet."""
    settings: dict[str, Any] = {}
    for name in _SETTINGS:
        if provider is None:
            settings[name] = pulumi.runtime.get_config(f"kubernetes:{values.camel_case(name)}")
        elif isinstance(output := vars(provider).get(name), Output):
            settings[name] = await output.future(with_unknowns=True)
            # In a preview, a setting that is not given is not known either. In an update, that is a provider's failure.
            if isinstance(settings[name], Unknown) or not (pulumi.runtime.is_dry_run() or await output.is_known()):
                return None
    if settings.get("render_yaml_to_directory"):
        return None
    if settings.get("cluster"):
        return Access(None, settings.get("namespace"))
    from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig  # most programs never need it

    given = settings.get("kubeconfig") or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    try:
        kubeconfig = Kubeconfig(given, settings.get("context"))
    except SpurError:  # such as a list of files, or a pod's service account
        return Access(None, settings.get("namespace"))
    namespace = settings.get("namespace") or kubeconfig.namespace
    try:
        return Access(kubeconfig.text, namespace)
    except SpurError:  # a field that we refuse, and the provider may take
        return Access(None, namespace)
