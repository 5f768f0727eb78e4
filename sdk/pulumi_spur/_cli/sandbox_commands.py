"""The subcommands of `pulumi-spur sandbox`, which act on a sandbox that runs in another terminal."""

from typing import Any

import click

from pulumi_spur_provider.plan.syntax import values

_MACHINE_EVENTS = {
    "crash": "Stop machines without a word to the controller.",
    "boot": "Start machines, or restart those that are running.",
    "shut-down": "Stop machines cleanly, telling the controller.",
    "cut-off": "Keep machines' kubelets from the API server.",
    "reconnect": "Let machines' kubelets reach the API server again.",
}

_nodes = click.argument("nodes", nargs=-1, required=True)
_job_name = click.option(
    "--name", type=values.word, metavar="TEXT", default="train", show_default=True, help="The job's name."
)
_user = click.option(
    "--user", type=values.word, metavar="TEXT", default="nobody", show_default=True, help="Whose it is."
)
_cpus = click.option(
    "--cpus", type=click.IntRange(1, 100_000), default=1, show_default=True, help="How many it takes on a node."
)
_time_limit = click.option("--time-limit", metavar="DURATION", help="Such as 2h. The default is none.")


def _send(command: str, /, **arguments: Any) -> None:
    from pulumi_spur_sandbox.terminal.control import send

    if output := send(command, **arguments):
        click.echo(output)


def _machine_event(name: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @_nodes
    def event(nodes: tuple[str, ...]) -> None:
        _send(name.replace("-", "_"), nodes=nodes)

    return event


@click.command("fail-gpu")
@_nodes
@click.option("--index", type=int, default=0, show_default=True, help="Which GPU of each node.")
@click.option("--by-label", is_flag=True, help="Set the label of AMD's exporter, and leave the GPU allocatable.")
def fail_gpu(**arguments: Any) -> None:
    """Fail one GPU of each node.

    Its Node has one allocatable GPU less until mend-gpus, also after a reboot or a wipe. Spur notices nothing.
    """
    _send("fail_gpu", **arguments)


@click.command("mend-gpus")
@_nodes
def mend_gpus(**arguments: Any) -> None:
    """Make all the GPUs of these nodes healthy again."""
    _send("mend_gpus", **arguments)


@click.command()
@click.argument("node")
@_job_name
@_user
@_cpus
@_time_limit
def submit(**arguments: Any) -> None:
    """Start a batch job on a node, and print its id.

    It runs until its time limit, or until it is cancelled or its node is lost.
    """
    _send("submit", **arguments)


@click.command()
@click.argument("partition")
@click.option("--nodes", type=int, default=1, show_default=True, help="How many it needs.")
@click.option("--gpus", type=int, default=0, show_default=True, help="How many it needs in all.")
@click.option("--hold", is_flag=True, help="Keep it waiting, even if there is room.")
@_job_name
@_user
@_cpus
@_time_limit
def enqueue(**arguments: Any) -> None:
    """Queue a batch job, and print its id.

    It starts when the partition has room.
    """
    _send("enqueue", **arguments)


@click.command()
@_nodes
@click.option("--start", metavar="WHEN", default="0s", help="Such as 2027-03-31T18:00Z, or 2d. The default is now.")
@click.option("--duration", metavar="DURATION", required=True, help="Such as 4h.")
@click.option("--name", default="maintenance", show_default=True, help="The reservation's name.")
def reserve(**arguments: Any) -> None:
    """Reserve nodes for a time."""
    _send("reserve", **arguments)


@click.command("set-time")
@click.argument("when")
def set_time(when: str) -> None:
    """Set the controller's clock.

    WHEN is an instant with a UTC offset, such as 2027-03-31T18:00+02:00, or a time from now, such as +3h. Terms,
    reservations and jobs' time limits go by this clock, which runs on from there.
    """
    _send("set_time", when=when)


@click.command()
@click.argument("job", type=click.IntRange(1, 2**32 - 1))
def cancel(job: int) -> None:
    """Cancel the batch job with this id."""
    _send("cancel", job=job)


@click.command()
@_nodes
@click.option("--reason", default="maintenance", show_default=True, help="What Spur shows beside the state.")
def drain(**arguments: Any) -> None:
    """Hold nodes back from batch jobs.

    This is Spur's drain, and evicts no pod.
    """
    _send("drain", **arguments)


@click.command()
@_nodes
def resume(**arguments: Any) -> None:
    """Let drained nodes take batch jobs again."""
    _send("resume", **arguments)


@click.command()
@click.argument("nodes")
@click.argument("labels", nargs=-1, required=True)
def relabel(nodes: str, labels: tuple[str, ...]) -> None:
    """Change nodes' Spur labels until they next boot.

    KEY=VALUE sets a label, and KEY- removes one.
    """
    changes: dict[str, str | None] = {}
    for term in [term.strip() for argument in labels for term in argument.split(",")]:
        key, equals, value = term.partition("=")
        if equals and key.strip():
            changes[key.strip()] = value.strip()
        elif not equals and key.endswith("-") and key != "-":
            changes[key.removesuffix("-")] = None
        else:
            raise click.BadParameter(f'"{term}" is neither KEY=VALUE nor KEY-.', param_hint="LABELS")
    _send("relabel", nodes=[nodes], labels=changes)


@click.command()
@click.argument("nodes", nargs=-1)
@click.option("--control-plane", metavar="NODES", multiple=True, help="1, 3 or 5 of them. Else the first by name.")
def up(**arguments: Any) -> None:
    """Start a cluster outside Pulumi.

    With no NODES, it takes the whole fleet.
    """
    _send("up", **arguments)


@click.command()
@_nodes
def add(**arguments: Any) -> None:
    """Add nodes to the cluster outside Pulumi."""
    _send("add", **arguments)


@click.command()
@_nodes
@click.option("--force", is_flag=True, help="Go on despite batch jobs, disruption budgets or a failed drain.")
def remove(**arguments: Any) -> None:
    """Drain, reset and remove nodes outside Pulumi."""
    _send("remove", **arguments)


@click.command()
@click.option("--reset/--no-reset", default=True, show_default=True, help="Whether the nodes are wiped.")
def down(**arguments: Any) -> None:
    """Take the cluster down outside Pulumi."""
    _send("down", **arguments)


@click.command()
def kubeconfig() -> None:
    """Print an admin's kubeconfig, as `k0s kubeconfig admin` does."""
    _send("kubeconfig")


COMMANDS = [
    *(_machine_event(name, summary) for name, summary in _MACHINE_EVENTS.items()),
    *(fail_gpu, mend_gpus),
    *(submit, enqueue, cancel, reserve, set_time, drain, resume, relabel, up, add, remove, down, kubeconfig),
]
