"""Reading a long list in pages, so that the API server works on the next page while we work on this one.

A page begins with the token for the next. So the next page is asked for as soon as this one starts to arrive. That is
only a guess: it is used if the whole page, once parsed, has the same token.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from pydantic_core import from_json

Page = dict[str, Any]
OnStart = Callable[[bytes], None]  # it is given the first bytes of an answer
Fetch = Callable[[str, OnStart | None], Page]  # it is given a page's token, which is "" for the first

_BYTES_WITH_THE_TOKEN = 4096


def read(fetch: Fetch) -> Iterator[Page]:
    """Yield every page of a list, in order."""
    page = fetch("", None)  # most lists have no other, and need no thread
    with ThreadPoolExecutor(2) as threads:
        early: _Download | None = None
        while token := _token_in(page):
            download = early if early and early.token == token else _Download(token, fetch, threads)
            yield page
            guess = download.guesses.get()
            early = _Download(guess, fetch, threads) if guess else None
            page = download.page.result()
    yield page


class _Download:
    """A page that is being fetched. `guesses` gets the token for the next page, or "" if none is seen in time."""

    def __init__(self, token: str, fetch: Fetch, threads: ThreadPoolExecutor) -> None:
        self.token = token
        self.guesses = guesses = SimpleQueue[str]()
        self.page = threads.submit(fetch, token, lambda start: guesses.put(_guess_token(start)))
        self.page.add_done_callback(lambda _: guesses.put(""))


def _token_in(page: Page) -> str:
    return str(page.get("metadata", {}).get("continue") or "")


def _guess_token(start: bytes) -> str:
    """Return the token in the first bytes of a page, or "" if they have none."""
    with suppress(ValueError, AttributeError):
        return _token_in(from_json(start[:_BYTES_WITH_THE_TOKEN], allow_partial=True))
    return ""
