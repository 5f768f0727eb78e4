"""The command that Pulumi's engine is running, checked against a list of harmless flags.

Pulumi deletes whatever it takes the program to lack. Some flags make it do so for a program that did not run whole.
So a command is evidence for a wipe only if every part of it is known not to.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Verb = Literal["up", "preview", "destroy"]

VERBS: dict[str, Verb] = {
    **dict.fromkeys(("up", "update"), "up"),
    **dict.fromkeys(("preview", "pre"), "preview"),
    **dict.fromkeys(("destroy", "down", "dn"), "destroy"),
}

# These take no value, or take one only after "=".
HARMLESS_SWITCHES = frozenset(
    """
    attach-debugger config-path copilot debug diff disable-integrity-checking emoji expect-no-changes
    fully-qualify-stack-names help ignore-protect json logflow logtostderr neo neo-task-on-failure non-interactive
    preview-only refresh remove run-program show-config show-full-output show-policy-exceptions
    show-policy-remediations show-reads show-replacement-steps show-sames show-secrets skip-config-validation
    skip-plugin-pre-install skip-preview strict suppress-outputs suppress-permalink suppress-progress target-dependents
    urns yes
    """.split()  # noqa: SIM905
)
HARMLESS_OPTIONS = frozenset(
    """
    client coherence-window color config config-file cwd event-log exec-agent exec-kind import-file memprofilerate
    message otel-traces output override-env parallel plan policy-pack policy-pack-config profiling replace save-plan
    secrets-provider stack target target-replace tracing tracing-header verbose
    """.split()  # noqa: SIM905
)
# With --remote the engine runs on another machine, so a command that has it or its settings is not the engine's.
HARMFUL_SWITCHES = frozenset(
    """
    continue-on-error exclude-dependents exclude-protected remote remote-inherit-settings
    remote-skip-install-dependencies suppress-stream-logs
    """.split()  # noqa: SIM905
)
HARMFUL_OPTIONS = frozenset(
    """
    exclude remote-agent-pool-id remote-env remote-env-secret remote-executor-image remote-executor-image-password
    remote-executor-image-username remote-git-auth-access-token remote-git-auth-password remote-git-auth-ssh-private-key
    remote-git-auth-ssh-private-key-path remote-git-auth-username remote-git-branch remote-git-commit
    remote-git-repo-dir remote-pre-run-command
    """.split()  # noqa: SIM905
)
SHORT_FLAGS = {
    "C": "cwd",
    "Q": "fully-qualify-stack-names",
    "c": "config",
    "d": "debug",
    "e": "emoji",
    "f": "skip-preview",
    "h": "help",
    "j": "json",
    "m": "message",
    "p": "parallel",
    "r": "refresh",
    "s": "stack",
    "t": "target",
    "v": "verbose",
    "x": "exclude",
    "y": "yes",
}

_OPTIONS = HARMLESS_OPTIONS | HARMFUL_OPTIONS
_VARIABLE_PREFIX = "PULUMI_OPTION_"
_OFF = ("", "0", "f", "false")


@dataclass(frozen=True)
class Doubt:
    """Why a command is no evidence that anybody asked for a wipe."""

    cause: str
    fix: str = ""  # the start of a sentence, such as "Leave out --exclude"


@dataclass(frozen=True)
class Command:
    """What a person, or a job, has told Pulumi to do."""

    verb: Verb | None
    doubt: Doubt | None
    targets: tuple[str, ...] = ()  # URNs, or patterns of them. With none, every resource is targeted
    with_dependents: bool = False
    allowed_wipes: frozenset[str] = frozenset()  # the machines that SPUR_ALLOW_WIPE names
    replaced: tuple[str, ...] = ()  # those of the targets that --target-replace gives
    continues_on_error: bool = False

    def names(self, urn: str) -> bool:
        """Return whether one of the targets matches this URN, by Pulumi's own wildcards."""
        return _matches(self.targets, urn)

    def spells_out(self, type_: str, name: str) -> bool:
        """Return whether a target spells this name out and matches it and this type, under whatever parents."""
        ends = [target.rpartition("$")[2] for target in self.targets]
        ends = [end for end in ends if name in end.rpartition("::")[2]]
        return _matches([re.sub("^urn:pulumi:.*?::.*?::", "", end) for end in ends], f"{type_}::{name}")

    def replaces(self, urn: str) -> bool:
        """Return whether --target-replace names this URN."""
        return _matches(self.replaced, urn)


def _matches(targets: Sequence[str], urn: str) -> bool:
    """Return whether one of these targets matches the URN. `**` matches any text, and `*` any without a colon."""
    patterns = (re.escape(target).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for target in targets)
    return any(re.fullmatch(pattern, urn) for pattern in patterns)


UNREAD = Command(None, Doubt("Pulumi's command could not be read from its process"))


@dataclass(frozen=True)
class _Flag:
    """One flag or plain word of the command, from an argument or from an environment variable."""

    name: str  # empty for a word that is no flag
    value: str
    written: str  # how to name it to a user. Never with its value, which may be a secret


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> Command:
    """Return the command that these arguments, which follow `pulumi`, and these variables make up."""
    flags = _all_flags(arguments, environment)
    words = [flag.value for flag in flags if not flag.name]
    verb = VERBS.get(words[0]) if words else None
    doubt = next(filter(None, map(_doubt_about, flags)), None)
    if doubt is None and (verb is None or len(words) > 1):
        doubt = Doubt("Pulumi's command is not a plain `up` or `destroy`", "Run one of those")
    return Command(
        verb,
        doubt,
        targets=_values_of(flags, "target", "target-replace"),
        with_dependents=_has_switch(flags, "target-dependents"),
        replaced=_values_of(flags, "target-replace"),
        continues_on_error=_has_switch(flags, "continue-on-error"),
    )


def _all_flags(arguments: Sequence[str], environment: Mapping[str, str]) -> list[_Flag]:
    """Return the flags in the arguments, and then those that only a variable sets."""
    given = list(_in_arguments(arguments))
    overridden = {flag.name for flag in given}
    return given + [flag for flag in _in_variables(environment) if flag.name not in overridden]


def _values_of(flags: Sequence[_Flag], *names: str) -> tuple[str, ...]:
    """Return the values that are given for the options of these names."""
    return tuple(flag.value for flag in flags if flag.name in names and flag.value)


def _has_switch(flags: Sequence[_Flag], name: str) -> bool:
    """Return whether the switch of this name is given, and on."""
    return any(flag.name == name and _is_on(flag) for flag in flags)


def _doubt_about(flag: _Flag) -> Doubt | None:
    """Return why this flag makes the command no evidence for a wipe, or None if it is harmless."""
    if not flag.name or flag.name in HARMLESS_SWITCHES or flag.name in HARMLESS_OPTIONS:
        return None
    if flag.name in HARMFUL_SWITCHES and not _is_on(flag):
        return None
    if flag.name in HARMFUL_SWITCHES or flag.name in HARMFUL_OPTIONS:
        return Doubt(f"with {flag.written}, Pulumi can delete what was meant to stay", f"Leave out {flag.written}")
    return Doubt(f"{flag.written} is not known to be harmless", f"Leave out {flag.written}")


def _is_on(flag: _Flag) -> bool:
    """Return whether a switch is on. It is not in `--flag=false`."""
    return flag.value.lower() not in _OFF


def _in_variables(environment: Mapping[str, str]) -> Iterator[_Flag]:
    """Yield the flags that variables set. Every flag has one, and one flag has a second."""
    for variable, value in sorted(environment.items()):
        if variable == "PULUMI_CONTINUE_ON_ERROR":
            yield _Flag("continue-on-error", value, variable)
        elif variable.startswith(_VARIABLE_PREFIX) and value:
            name = variable.removeprefix(_VARIABLE_PREFIX).lower().replace("_", "-")
            for each in value.split(",") if name in _OPTIONS else [value]:
                yield _Flag(name, each.strip('"'), variable)


def _in_arguments(arguments: Sequence[str]) -> Iterator[_Flag]:
    """Yield the flags and the plain words in a command's arguments."""
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            yield from (_Flag("", word, "") for word in rest)
        elif argument.startswith("--"):
            name, has_value, value = argument[2:].partition("=")
            if not has_value:
                value = next(rest, "") if name in _OPTIONS else "true"
            yield _Flag(name or argument, value, f"--{name}")
        elif argument.startswith("-") and argument != "-":
            yield from _in_short_form(argument[1:], rest)
        else:
            yield _Flag("", argument, "")


def _in_short_form(letters: str, rest: Iterator[str]) -> Iterator[_Flag]:
    """Yield the flags in one word such as `-yf`, `-sdev` or `-r=false`."""
    while letters:
        letter, letters = letters[0], letters[1:]
        name = SHORT_FLAGS.get(letter, f"-{letter}")
        if letters.startswith("=") or name in _OPTIONS:
            yield _Flag(name, letters.removeprefix("=") if letters else next(rest, ""), f"-{letter}")
            return
        yield _Flag(name, "true", f"-{letter}")
