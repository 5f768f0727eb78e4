"""Text that is safe to print."""

import unicodedata

_COLOUR_CODE = "<{%"  # how Pulumi's own begin


def plain(text: str) -> str:
    """Return the text with "?" for each character that does not print: controls, format marks and surrogates.

    Job names and drain reasons come from other users, and could steer a terminal or reorder a line.
    """
    if not text.isprintable():
        text = "".join(letter if _is_harmless(letter) else "?" for letter in text)
    return text.replace(_COLOUR_CODE, "<{?")


def _is_harmless(letter: str) -> bool:
    return letter.isprintable() or letter == "\n" or unicodedata.category(letter) == "Zs"  # any kind of space
