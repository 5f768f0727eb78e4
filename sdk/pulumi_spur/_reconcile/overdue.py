"""The line that ends a round, which names what is overdue. Nothing here does I/O."""

from collections.abc import Iterable

from pulumi_spur_provider.plan.syntax.diagnostics import read_line

from .._review.preview import Diagnostic

# The warnings for a node that is dropped and must stay for now, and for a term that could not be applied.
_CODES = ("node-leaving", "term-postponed")


def closing_line(diagnostics: Iterable[Diagnostic], *, applied: bool) -> str:
    """Return how a round ended. `diagnostics` are those of its update, or of its preview if it made none."""
    overdue = " ".join(dict.fromkeys(_overdue(diagnostics)))
    if not overdue:
        return "applied." if applied else "nothing is due."
    return f"{'applied what it could' if applied else 'made no update'}, and still waits: {overdue}"


def _overdue(diagnostics: Iterable[Diagnostic]) -> Iterable[str]:
    for each in diagnostics:
        if each.severity == "warning" and each.may_be_ours:
            lines = filter(None, map(read_line, each.message.removeprefix("warning: ").splitlines()))
            yield from (text.removesuffix(".") + "." for code, text in lines if code in _CODES)
