"""Other people's words, made safe to show."""

from pulumi_spur_provider.engine.plain_text import plain


def printable(text: str) -> str:
    """Return the text on one line, without characters that steer a terminal, reorder text or are invalid in XML."""
    return plain(" ".join(text.split()))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
