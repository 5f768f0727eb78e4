"""The fleet file: the machines, partitions and running jobs that a sandbox starts with."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pulumi_spur_provider import files
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan import hostlist

DEFAULT_FLEET = Path(__file__).with_name("default_fleet.yaml")
FORMAT = 1
MAX_NODES = 100_000
_MEMORY_MB_PER_CPU = 4096
_PROBLEMS_SHOWN = 10


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _readable(text: str) -> str:
    hostlist.expand(text)
    return text


_Text = Annotated[str, BeforeValidator(_as_text)]
_Hostlist = Annotated[_Text, AfterValidator(_readable)]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: Any) -> Any:
        """YAML reads a key with nothing after it as null."""
        if isinstance(given, Mapping):
            return {key: value for key, value in given.items() if value is not None}
        return {} if given is None else given


class Machine(_Model):
    cpus: int = Field(default=8, ge=1, le=1_000_000)
    memory_mb: int = Field(default=0, ge=0, le=2**40, validate_default=True)
    gpus: int = Field(default=0, ge=0, le=64)
    gpu_type: _Text = Field(default="", validate_default=True)
    labels: dict[_Text, _Text] = {}
    features: tuple[_Text, ...] = ()

    @field_validator("memory_mb")
    @classmethod
    def _default_memory(cls, memory_mb: int, info: ValidationInfo) -> int:
        return memory_mb or _MEMORY_MB_PER_CPU * int(info.data.get("cpus", 0))

    @field_validator("gpu_type")
    @classmethod
    def _default_gpu_type(cls, gpu_type: str, info: ValidationInfo) -> str:
        return gpu_type or ("mi300x" if info.data.get("gpus") else "")


class Partition(_Model):
    nodes: _Hostlist = ""
    selector: dict[_Text, _Text] = {}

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


class Job(_Model):
    node: _Text
    name: _Text = "train"
    user: _Text = "nobody"
    cpus: int = Field(default=1, ge=1)


class FleetFile(_Model):
    format: int = Field(default=FORMAT, ge=1, le=FORMAT)
    partitions: dict[_Text, Partition] = {}
    nodes: dict[_Hostlist, Machine] = {}
    jobs: tuple[Job, ...] = ()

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
                raise ValueError(f'jobs.{index}.node: "{job.node}" is not one of the nodes')
            used[job.node] += job.cpus
            if used[job.node] > (cpus := machines[job.node].cpus):
                raise ValueError(f"jobs.{index}.cpus: the jobs on {job.node} need {used[job.node]} of its {cpus} CPUs")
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
        """The partitions that take a node. As in Spur, one that none takes falls into the first."""
        taking = [key for key, partition in self.partitions.items() if partition.takes(name, labels)]
        return taking or list(self.partitions)[:1]


def load_fleet(source: str | Path | Mapping[str, Any] | FleetFile | None = None) -> FleetFile:
    """The fleet in a YAML or JSON file, or in a mapping of the same shape. With no source, the default one."""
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


_M = TypeVar("_M", bound=_Model)


def validated(model: type[_M], given: Any, what: str) -> _M:
    """`given` as a `model`, or one error that lists each problem with its path."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:_PROBLEMS_SHOWN]:
            path = ".".join(str(part) for part in problem["loc"] if part != "[key]")
            wording = {"extra_forbidden": "no such key", "model_type": "should be a mapping"}
            message = wording.get(problem["type"], problem["msg"].removeprefix("Value error, "))
            problems.append(f"{path}: {message}" if path else message)
        raise SpurError(f"{what} is not valid: {'; '.join(problems)}") from None
