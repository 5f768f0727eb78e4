"""Other people's words, made safe to show."""

from pulumi_spur_provider.engine.log import plain


def printable(text: str) -> str:
    """On one line, and without what steers a terminal, reorders text or is not allowed in XML."""
    return plain(" ".join(text.split()))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
