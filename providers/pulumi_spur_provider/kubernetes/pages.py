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
Fetch = Callable[[str, OnStart], Page]  # it is given a page's token, which is "" for the first

_BYTES_WITH_THE_TOKEN = 4096


def read(fetch: Fetch) -> Iterator[Page]:
    """Yield every page of a list, in order. At most two pages are fetched ahead of the caller."""
    early: dict[str, _Download] = {}  # by token
    with ThreadPoolExecutor(2) as threads:

        def ask_early(token: str) -> None:
            if token:
                early[token] = _Download(token, fetch, threads)

        page = fetch("", lambda start: ask_early(_guess_token(start)))  # in this thread, as most lists have no other
        while token := _token_in(page):
            download = early.pop(token, None) or _Download(token, fetch, threads)
            yield page
            ask_early(download.guesses.get())
            page = download.page.result()
    yield page


class _Download:
    """A page that is being fetched. `guesses` gets the token for the next page, or "" if none is seen."""

    def __init__(self, token: str, fetch: Fetch, threads: ThreadPoolExecutor) -> None:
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
