"""A Pulumi project that is run with the real CLI, against a sandbox."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulumi_spur_provider.errors import SpurError

from .host.processes import Process
from .tools import pulumi_environment

_REAL_SITE_PREFIXES = ("SPUR_", "PULUMI_", "KUBE")


@dataclass(frozen=True)
class Result:
    code: int
    output: str


class Project:
    """One stack of the project in `directory`. Its state is kept in `state`, and nothing of a real site is used."""

    def __init__(self, directory: Path, state: Path, environment: Mapping[str, str], stack: str = "dev") -> None:
        self.directory = directory
        self._state = state
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(_REAL_SITE_PREFIXES)}
        self.environment = inherited | pulumi_environment(state) | dict(environment)
        self._select_stack(stack)
        self.environment["PULUMI_STACK"] = stack

    def _select_stack(self, stack: str) -> None:
        self.run("stack", "select", "--create", stack)

    def start(self, *arguments: str) -> Process:
        """Start `pulumi` with these arguments, and return at once."""
        log = Path(tempfile.mkdtemp(dir=self._state), "pulumi.log")
        return Process(["pulumi", "--non-interactive", *arguments], log, self.environment, self.directory)

    def run(self, *arguments: str, check: bool = True, show: Callable[[str], object] | None = None) -> Result:
        """Run `pulumi` to its end. With `check`, a failure raises `SpurError`. `show` gets the output as it comes."""
        parts: list[str] = []

        def collect(text: str) -> None:
            parts.append(text)
            if show:
                show(text)

        result = Result(self.start(*arguments).follow(collect), "".join(parts))
        if check and result.code:
            raise SpurError(f"`pulumi {' '.join(arguments)}` failed" + ("" if show else f":\n{result.output}"))
        return result

    def outputs(self) -> dict[str, Any]:
        """Return the stack's outputs, with secrets in the clear."""
        outputs: dict[str, Any] = json.loads(self.run("stack", "output", "--json", "--show-secrets").output)
        return outputs
