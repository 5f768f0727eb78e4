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
    """The cluster and the namespace that a Kubernetes provider uses."""

    kubeconfig: str | None  # None if only the provider can use its credentials
    namespace: str | None = None  # the default, for a resource that names none


async def access_of(provider: pulumi.ProviderResource | None) -> Access | None:
    """Return where this provider, or the default one, applies resources.

    Return None if it applies nothing for now: it only renders YAML, or a setting has no value yet.
    """
    settings = await _settings_of(provider)
    if settings is None or settings.get("render_yaml_to_directory"):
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


async def _settings_of(provider: pulumi.ProviderResource | None) -> dict[str, Any] | None:
    """Return the settings of this provider, or of the default one. Return None if one has no value yet."""
    if provider is None:
        return {name: pulumi.runtime.get_config(f"kubernetes:{values.camel_case(name)}") for name in _SETTINGS}
    settings: dict[str, Any] = {}
    for name in _SETTINGS:
        if isinstance(output := vars(provider).get(name), Output):
            settings[name] = await output.future(with_unknowns=True)
            # In a preview, even a setting that is left out is "not known". In an update, it means the provider failed.
            has_failed = not pulumi.runtime.is_dry_run() and not await output.is_known()
            if isinstance(settings[name], Unknown) or has_failed:
                return None
    return settings
