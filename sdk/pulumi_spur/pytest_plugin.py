"""Fixtures for testing a platform repo with no machines. pytest finds them once `pulumi-spur[sandbox]` is installed."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pulumi_spur_sandbox.project import Project
    from pulumi_spur_sandbox.sandbox import Sandbox

__all__ = ["spur_fleet", "spur_project", "spur_sandbox"]


@pytest.fixture
def spur_fleet() -> Any:
    """Choose the sandbox's fleet. Override this fixture to return a fleet file's path, or a dict of its shape."""
    return None


@pytest.fixture
def spur_sandbox(spur_fleet: Any) -> Iterator["Sandbox"]:
    """Run a sandbox, which has `environment`, `kubeconfig`, `nodes`, `operator` and `set_time`."""
    from pulumi_spur_sandbox.sandbox import Sandbox

    with Sandbox(spur_fleet) as sandbox:
        yield sandbox


@pytest.fixture
def spur_project(spur_sandbox: "Sandbox", tmp_path: Path) -> Callable[..., "Project"]:
    """Call it with a Pulumi project's directory. Gives a copy to `run` against the sandbox, with a state of its own."""
    from pulumi_spur_sandbox.project import Project

    def copy(directory: str | Path, stack: str = "sandbox") -> Project:
        target = tmp_path / stack / Path(directory).resolve().name
        shutil.copytree(directory, target, ignore=shutil.ignore_patterns(".*", "venv", "__pycache__"))
        return Project(target, tmp_path / ".state", spur_sandbox.environment, stack)

    return copy
