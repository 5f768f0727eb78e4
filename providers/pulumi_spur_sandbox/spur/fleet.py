"""The fleet file: the machines, partitions, jobs and reservations that a sandbox starts with."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from pulumi_spur_provider.config import files
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.inputs import Count, Flag, Pairs, Seconds, Spec, Word, Words, between
from pulumi_spur_provider.plan.syntax import durations, hostlist, times, values
from pulumi_spur_provider.plan.syntax.diagnostics import Report, quote, some

DEFAULT_FLEET = Path(__file__).with_name("default_fleet.yaml")
FORMAT = 1
MAX_NODES = 100_000
_MEMORY_MB_PER_CPU = 4096
_HOSTNAME = re.compile(r"(?=.{1,63}$)[a-z0-9]+(-+[a-z0-9]+|\.[a-z0-9]+)*", re.ASCII | re.IGNORECASE)

Delay = int | Literal["never"]


def _hostlist(value: Any) -> str:
    """As it was written, so that two spellings of the same names stay two keys, and their overlap is reported."""
    values.names_in_order(value)
    return ",".join(values.hostlists(value))


def _hostname(value: Any) -> str:
    written = values.word(value)
    if not _HOSTNAME.fullmatch(written.replace("{name}", "n")):
        raise ValueError(
            f"{quote(value)} is not a host name. "
            'Use up to 63 letters, digits, hyphens and dots, such as "{name}.example.org"'
        )
    return written


def _seconds(value: Any) -> int:
    return 0 if durations.read(values.text(value)) == 0 else values.seconds(value)


def _delay(value: Any) -> Delay:
    return "never" if values.text(value).lower() == "never" else _seconds(value)


def _start(value: Any) -> int | str:
    """Seconds from now, or an instant."""
    written = values.text(value)
    is_instant = durations.read(written) is None and re.search(r"[0-9]{4}", written)
    return times.instant(value) if is_instant else _seconds(value)


def _minutes(value: Any) -> int:
    if (seconds := values.seconds(value)) % times.MINUTE:
        raise ValueError(f'{quote(value)} is not whole minutes, which Spur counts in. Write it like "4h" or "90m"')
    return seconds


_Hostlist = Annotated[str, PlainValidator(_hostlist)]


class Machine(Spec):
    cpus: Annotated[Count, between(1, 100_000)] = 8
    memory_mb: Count = Field(default=0, validate_default=True)
    gpus: Annotated[Count, between(0, 64)] = 0
    gpu_type: Annotated[str, PlainValidator(values.text)] = Field(default="", validate_default=True)
    labels: Pairs = {}
    features: Words = ()
    hostname: Annotated[str | None, PlainValidator(_hostname)] = None
    kubelet_delay: Annotated[Delay, PlainValidator(_delay)] = 0
    reset_seconds: Annotated[int, PlainValidator(_seconds)] = 0
    pod_stop_seconds: Annotated[int, PlainValidator(_seconds)] = 0
    detach_seconds: Annotated[int, PlainValidator(_seconds)] = 0
    erase_seconds: Annotated[int, PlainValidator(_seconds)] = 0
    has_helper_image: Flag = True

    @field_validator("memory_mb")
    @classmethod
    def _default_memory(cls, memory_mb: int, info: ValidationInfo) -> int:
        return memory_mb or _MEMORY_MB_PER_CPU * int(info.data.get("cpus", 0))

    @field_validator("gpu_type")
    @classmethod
    def _default_gpu_type(cls, gpu_type: str, info: ValidationInfo) -> str:
        return gpu_type or ("mi300x" if info.data.get("gpus") else "")

    def node_name(self, name: str) -> str:
        """Return the name under which its kubelet registers, where Spur calls the machine `name`."""
        return (self.hostname or "{name}").replace("{name}", name).lower()


class Partition(Spec):
    nodes: _Hostlist = ""
    selector: Pairs = {}

    @model_validator(mode="after")
    def _selects_something(self) -> "Partition":
        if not (self.names or self.selector):
            raise ValueError("needs nodes or a selector")
        return self

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(hostlist.expand(self.nodes))

    def takes(self, name: str, labels: Mapping[str, str]) -> bool:
        listed = name in self.names or self.nodes.upper() == "ALL"
        return listed or (bool(self.selector) and self.selector.items() <= dict(labels).items())


class Job(Spec):
    node: Word
    name: Word = "train"
    user: Word = "nobody"
    cpus: Annotated[Count, between(1, 100_000)] = 1
    time_limit: Seconds | None = None


class QueuedJob(Spec):
    partition: Word
    nodes: Annotated[Count, between(1, MAX_NODES)] = 1
    gpus: Count = 0
    name: Word = "train"
    user: Word = "nobody"
    cpus: Annotated[Count, between(1, 100_000)] = 1
    time_limit: Seconds | None = None

    @model_validator(mode="after")
    def _has_a_gpu_on_each_node(self) -> "QueuedJob":
        if 0 < self.gpus < self.nodes:
            raise ValueError(f"gpus is the job's total, and {self.nodes} nodes need at least {self.nodes}")
        return self


class Reservation(Spec):
    nodes: _Hostlist
    name: Word = "maintenance"
    start: Annotated[int | str, PlainValidator(_start)] = 0
    duration: Annotated[int, PlainValidator(_minutes)]

    def starts_at(self, now: int) -> int:
        return now + self.start if isinstance(self.start, int) else times.moment(self.start)


class K0sOptions(Spec):
    ca_per_cluster: Flag = False
    coredns: Flag = False
    device_plugin: Flag = True


class FleetFile(Spec):
    format: Annotated[Count, between(1, FORMAT)] = FORMAT
    partitions: dict[Word, Partition] = {}
    nodes: dict[_Hostlist, Annotated[Machine, BeforeValidator(lambda given: given or {})]] = {}
    jobs: tuple[Job, ...] = ()
    queue: tuple[QueuedJob, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    k0s: K0sOptions = K0sOptions()

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_format(cls, given: Any) -> Any:
        """Before anything else, as complaints about a newer format's keys would mislead."""
        version = str(given.get("format")) if isinstance(given, Mapping) else ""
        if version.isdecimal() and int(version) > FORMAT:
            raise ValueError(f"it has format {version}, and this version reads format {FORMAT}. Upgrade pulumi-spur.")
        return given

    @model_validator(mode="after")
    def _jobs_fit(self) -> "FleetFile":
        machines = self.machines()
        used: Counter[str] = Counter()
        for index, job in enumerate(self.jobs):
            if job.node not in machines:
                raise ValueError(f'jobs[{index}].node: "{job.node}" is not one of the nodes')
            used[job.node] += job.cpus
            if used[job.node] > (cpus := machines[job.node].cpus):
                raise ValueError(f"jobs[{index}].cpus: the jobs on {job.node} need {used[job.node]} of its {cpus} CPUs")
        return self

    @model_validator(mode="after")
    def _queue_and_reservations_name_what_is_there(self) -> "FleetFile":
        for index, job in enumerate(self.queue):
            if job.partition not in self.partitions:
                raise ValueError(f"queue[{index}].partition: {quote(job.partition)} is not one of the partitions")
        machines, names = self.machines() if self.reservations else {}, set()
        for index, each in enumerate(self.reservations):
            if unknown := [name for name in hostlist.expand(each.nodes) if name not in machines]:
                raise ValueError(f"reservations[{index}].nodes: the fleet has no {hostlist.fold(unknown)}")
            if each.name in names:
                raise ValueError(f"reservations[{index}].name: an earlier one is called {quote(each.name)} too")
            names.add(each.name)
        return self

    def machines(self) -> dict[str, Machine]:
        """Every machine, by name."""
        machines: dict[str, Machine] = {}
        for key, machine in self.nodes.items():
            names = hostlist.expand(key)
            if len(machines) + len(names) > MAX_NODES:
                raise ValueError(f"nodes.{key}: brings the fleet above the limit of {MAX_NODES:,} nodes")
            if repeated := [name for name in names if name in machines]:
                raise ValueError(f"nodes.{key}: {hostlist.fold(repeated)} is listed twice")
            machines.update(dict.fromkeys(names, machine))
        return machines

    def partitions_of(self, name: str, labels: Mapping[str, str]) -> list[str]:
        """Return the partitions that take a node. As in Spur, one that none takes falls into the first."""
        taking = [key for key, partition in self.partitions.items() if partition.takes(name, labels)]
        return taking or list(self.partitions)[:1]


def load_fleet(source: str | Path | Mapping[str, Any] | FleetFile | None = None) -> FleetFile:
    """Read a fleet from a YAML or JSON file, or from a mapping of that shape. With no source, return the default."""
    if isinstance(source, FleetFile):
        return source
    if source is not None and not isinstance(source, str | Path):
        return validated(FleetFile, source, "the fleet")
    path = DEFAULT_FLEET if source is None else source
    what = f"the fleet file {path}"
    document = files.parse_yaml(files.read_text(path, "the fleet file"), what)
    if document is None:
        raise SpurError(f"{what} is empty. Start from a copy of {DEFAULT_FLEET}.")
    return validated(FleetFile, document, what)


S = TypeVar("S", bound=Spec)


def validated(kind: type[S], given: Any, what: str) -> S:
    """`given` as a `kind`, or one error that lists each problem with its path."""
    if not isinstance(given, Mapping):
        raise SpurError(f"{what} is not valid: it is not a map.")
    report = Report()
    if (found := inputs.parse(kind, given, report)) is None:
        raise SpurError(f"{what} is not valid: {some(map(str, report.errors), separator=' ')}")
    return found
