"""What all our providers share: the session, the shape of their properties, and errors without a traceback."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pulumi import dynamic
from pulumi.output import UNKNOWN, Unknown

from ..config import settings
from ..engine import keys
from ..engine.lifetime import EngineLifetime
from ..engine.log import Log
from ..engine.plain_text import plain
from ..engine.process import engine_command
from ..errors import SpurError
from ..plan.model import program, stored
from ..plan.model.program import Program
from ..plan.specs.inputs import Spec
from ..plan.syntax.diagnostics import Diagnostic, Report
from ..run.session import Session

Props = dict[str, Any]

_SETTINGS_NOT_PASSED = (
    "the stack sets spur:controller, and its explicit pulumi-python provider was not given that, so it might reach "
    "another controller. Pass each spur: setting of the stack as an input of the provider."
)


@dataclass(frozen=True)
class Request:
    """What the program sent to `check`."""

    given: dict[str, Any]  # the user's inputs
    unknown: frozenset[str]  # those that have no value yet
    resource: str
    stack: str
    preview: bool
    program: Program
    in_pool: bool  # whether a pinning is for one pool
    urn: str  # the component's, under which messages are shown
    awaits_a_plan: bool  # whether a plan that this one rests on has no value yet
    ignored: frozenset[str]  # the inputs that ignore_changes names
    run: str  # under --target, a random id of the program's run
    names_a_controller: bool  # the stack's config has spur:controller

    @classmethod
    def of(cls, news: Props) -> "Request":
        """Read a request from the properties that the program sent."""
        context = json.loads(news[keys.CONTEXT])
        sent = news.get(keys.GIVEN, {})
        unknown = frozenset(key for key, value in sent.items() if isinstance(value, Unknown))
        given = {key: json.loads(value) for key, value in sent.items() if key not in unknown}
        plans = (news.get(keys.CLUSTER), *news.get(keys.POOLS, ()), *news.get(keys.PLACEMENTS, ()))
        return cls(
            given=given,
            unknown=unknown,
            resource=context["resource"],
            stack=context["stack"],
            preview=context["preview"],
            program=program.read(news[keys.PROGRAM]),
            in_pool=context.get("in_pool", False),
            urn=urn_in(news),
            awaits_a_plan=any(isinstance(plan, Unknown) or plan == keys.UNPLANNED for plan in plans),
            ignored=frozenset(context.get("ignored", ())),
            run=context.get("run", ""),
            names_a_controller=context.get("names_a_controller", False),
        )

    @property
    def has_unknowns(self) -> bool:
        """Whether anything that the plan rests on has no value yet."""
        return bool(self.unknown) or self.awaits_a_plan

    def keeping_ignored(self, last: Spec) -> "Request":
        """Return the request with the ignored inputs at their last values. One that was left out stays left out."""
        given = {key: value for key, value in self.given.items() if key not in self.ignored}
        given |= last.model_dump(mode="json", include=set(self.ignored), exclude_defaults=True)
        return replace(self, given=given, unknown=self.unknown - self.ignored)


def known_text(value: object) -> str:
    """Return a property's text, or "" if it is absent or not known yet."""
    return value if isinstance(value, str) else ""


def urn_in(props: Props) -> str:
    """Return the URN of the resource's component, or "" if it is not known."""
    return known_text(props.get(keys.URN))


def last_plan(kind: type[stored.D], olds: Props) -> stored.D | None:
    """Return the plan in a resource's state, or None if the resource is new."""
    return stored.load(kind, olds[keys.PLAN], "its state") if keys.PLAN in olds else None


def differ(olds: Props, news: Props, *names: str) -> bool:
    """Return whether any of these properties has changed, or is not known yet and so may."""
    return any(isinstance(news.get(name), Unknown) or olds.get(name) != news.get(name) for name in names)


def shown_inputs(spec: Spec | None, request: Request) -> Props:
    """Return the inputs in their normal form, which is what a diff shows. Without a spec, all are shown as unknown."""
    if spec is None:
        return dict.fromkeys(request.given, UNKNOWN)
    return spec.model_dump(mode="json", exclude_defaults=True)


def copied(props: Props, *names: str) -> Props:
    """Return those of the named properties that are there."""
    return {name: props[name] for name in names if name in props}


class Refused(Exception):
    """An error that Pulumi is to show to the user."""

    __module__ = "builtins"  # Pulumi prints any other module's name before the message


@contextmanager
def speaking_for(subject: str, code: str | None = None) -> Iterator[None]:
    """Turn a `SpurError` into a message about `subject`, with no traceback.

    Give a `code` if a preview can meet the error, so that a review can read it.
    """
    try:
        yield
    except SpurError as error:
        if Provider.serves_engine():
            sys.tracebacklimit = 0
        if code:
            raise Refused(plain("\n" + Diagnostic("error", code, str(error)).line(subject))) from None
        raise Refused(plain("\n".join(f"{subject}: {line}" for line in str(error).splitlines()))) from None


class Provider(dynamic.ResourceProvider):
    """The base of all our dynamic providers. Those in one process share one session."""

    _shared: ClassVar[Session | None] = None

    def __init__(self, session: Session | None = None) -> None:
        self.own_session = session  # for tests and mocks, where no engine configures the shared one

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        """Make the shared session from the stack's configuration, if no other provider has."""
        if Provider._shared is None:
            config_keys = list(getattr(req.config, "_props", ()))  # Pulumi has no public way to list them
            Provider._shared = Session(
                req.config.get,
                os.environ,
                config_keys=config_keys,
                lifetime=EngineLifetime(Log()),
                read_command=engine_command,
            )
            for slip in settings.slips(config_keys):
                Provider._shared.log.write("warning", slip)

    @classmethod
    def serves_engine(cls) -> bool:
        """Return whether Pulumi's engine started this process."""
        return cls._shared is not None

    @property
    def session(self) -> Session:
        """The session of this run."""
        session = self.own_session or Provider._shared
        assert session is not None, "the engine configures a provider before it calls one"
        return session

    def request(self, news: Props) -> Request:
        """Read what the program sent to `check`, and tell the session of the program. Every `check` begins here."""
        with speaking_for("pulumi-spur"):
            self.session.wait_for_approval()
        request = Request.of(news)
        with speaking_for("pulumi-spur", code="provider-lacks-settings"):
            if request.names_a_controller and self.serves_engine() and not self.session.is_given_a_controller:
                raise SpurError(_SETTINGS_NOT_PASSED)
        self.session.learn(request.program, previewing=request.preview)
        return request

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Leave the state as it is in a refresh, as `check` finds drift. Fail if the controller is away."""
        with speaking_for("refresh"):
            self.session.controller.ping()
        return dynamic.ReadResult(id_, props)

    def conclude(self, subject: str, report: Report, inputs: Mapping[str, Any], urn: str) -> dynamic.CheckResult:
        """End a `check`: log the report's warnings and notes, and return its errors or else the inputs."""
        self.session.urns.setdefault(subject, urn)
        for warning in report.warnings:
            self.session.say(warning, subject, urn)
        if report.errors:
            # One failure, as the engine puts a preamble before each, and every error on a line of its own.
            lines = "".join(f"\n{error.line(subject)}" for error in report.errors)
            return dynamic.CheckResult({}, [dynamic.CheckFailure("", plain(lines))])
        for note in report.notes:
            self.session.say(note, subject, urn)
        return dynamic.CheckResult(dict(inputs), [])
