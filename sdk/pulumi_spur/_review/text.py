"""Other people's words, made safe to show."""


def printable(text: str) -> str:
    """On one line, and without what steers a terminal, reorders text or is not allowed in XML."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
