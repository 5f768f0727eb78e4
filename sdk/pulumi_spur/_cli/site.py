"""The options by which a command finds the controller and Kubernetes."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pulumi_spur_provider.engine.plain_text import plain
from pulumi_spur_provider.errors import SpurError

if TYPE_CHECKING:
    from pulumi_spur_provider.kubernetes.reader import KubernetesView
    from pulumi_spur_provider.plan.model.observation import Observation
    from pulumi_spur_provider.run.sources import Source

F = TypeVar("F", bound=Callable[..., Any])


def site_options(command: F) -> F:
    """Add the options for the controller and the kubeconfig to a command."""
    for option in (
        click.option("--kubeconfig", metavar="FILE", help="The default is to ask the controller for one."),
        click.option("--caller", metavar="USER", help="The default is the token's user, else your own."),
        click.option("--ca-certificate", metavar="FILE", help="For an https:// controller with a private CA."),
        click.option("--controller", metavar="ADDRESSES", help="The default is SPUR_CONTROLLER_ADDR, else spur.conf."),
    ):
        command = option(command)
    return command


@contextmanager
def opened(
    controller: str | None, ca_certificate: str | None, caller: str | None, *, live: bool = False
) -> Iterator["Source"]:
    """Yield the source to read from: the snapshot that SPUR_SNAPSHOT names, unless `live`, or else the site."""
    from pulumi_spur_provider.run.session import Session

    config = {"spur:controller": controller, "spur:caCertificate": ca_certificate, "spur:caller": caller}
    environment = {name: value for name, value in os.environ.items() if not (live and name == "SPUR_SNAPSHOT")}
    flags = dict(zip(config, ("--controller", "--ca-certificate", "--caller"), strict=True))
    with closing(Session(config.get, environment, spelt=flags.__getitem__)) as session:
        yield session.source(preview=True)


def kubernetes_of(source: "Source", kubeconfig: str | None) -> "KubernetesView | None":
    """Return a view of Kubernetes, or None if no cluster runs.

    Without access, it warns and returns None. But if the user gave a kubeconfig, the error is raised.
    """
    from pulumi_spur_provider.run.sources import Live

    if not source.fleet.cluster.running:
        return None
    try:
        view = source.kubernetes(kubeconfig)
        view.objects  # noqa: B018 - the first read, which is the one that fails
    except SpurError as error:
        if kubeconfig:
            raise
        advice = " Pass --kubeconfig." if isinstance(source, Live) else ""
        click.echo(plain(f"Warning: going on without Kubernetes, as {error}.{advice}"), err=True)
        return None
    return view


def observed(source: "Source", kubeconfig: str | None, *, must_reach: bool) -> "Observation":
    """Return an observation of the fleet and Kubernetes that belongs to no stack.

    A snapshot is observed at the time when it was taken. With `must_reach`, failing to read Kubernetes is an error.
    """
    from pulumi_spur_provider.plan.model.observation import Observation, Unreachable
    from pulumi_spur_provider.plan.syntax.node_names import SAME_NAMES
    from pulumi_spur_provider.run.snapshot import Snapshot
    from pulumi_spur_provider.run.sources import workloads

    fleet = source.fleet
    now = int(source.taken_at.timestamp()) if isinstance(source, Snapshot) else source.now
    site = partial(Observation, fleet, "", clock=lambda: now)
    if not fleet.cluster.running:
        return site()
    if kubeconfig:
        source.kubeconfig_text(kubeconfig)  # one that could never work is a mistake in the command
    try:
        view = source.kubernetes(kubeconfig)
        objects = view.objects
    except SpurError as error:
        if must_reach:
            raise
        advice = "" if kubeconfig or isinstance(source, Snapshot) else " Pass --kubeconfig."
        return site(Unreachable(f"{str(error).rstrip('.')}.{advice}"))
    node_names = objects.node_names or SAME_NAMES
    return site(objects, cache(partial(workloads, view)), lambda: view.daemon_sets, node_names=node_names)
