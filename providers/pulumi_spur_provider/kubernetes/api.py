"""JSON requests to a Kubernetes API server."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from pydantic_core import from_json

from ..errors import KubernetesError, SpurError
from ..retry import retry
from . import pages
from .busy import Busy, StillBusy, until_served
from .credentials import Credentials
from .kubeconfig import Kubeconfig

if TYPE_CHECKING:
    from httpx2 import Response

Json = dict[str, Any]

T = TypeVar("T")

PAGE_SIZE = 1000
_RACES = 50
_REPEATED_READS = 2  # after a dropped connection
_BAD_REQUEST = 400
UNAUTHORIZED, FORBIDDEN, NOT_FOUND, CONFLICT, TOO_MANY_REQUESTS = 401, 403, 404, 409, 429
# We give these to a refusal by a proxy or a gateway, so that it is not taken for an outage or for Kubernetes' answer.
_PROXY_REFUSED, _MISDIRECTED = 407, 421
_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


def path(collection: str, name: str) -> str:
    """Return the URL path of one object of a collection."""
    return f"{collection}/{quote(name, safe='')}"


def compare_and_swap(attempt: Callable[[], T], what: str) -> T:
    """Call `attempt`, which reads and then writes with a precondition, until nobody else has written in between.

    That also covers a write that had landed when it was sent again, and a delete that found the server busy.
    """

    def is_race(error: KubernetesError) -> bool:
        return error.status in (CONFLICT, NOT_FOUND)

    try:
        return until_served(lambda: retry(attempt, on=KubernetesError, when=is_race, pauses=[0] * _RACES))
    except KubernetesError as error:
        if is_race(error):
            raise SpurError(f"{what} keeps changing. Run the update again when others are done.") from None
        raise


class Api:
    """One connection, safe to share between threads. Every failure is a `KubernetesError`."""

    def __init__(
        self,
        kubeconfig: str,
        timeout: float = 30,
        why_over: Callable[[], str | None] = lambda: None,
        kept: dict[str, Json] | None = None,
    ) -> None:
        """Connect. Connections that are given the same `kept` share the objects that `get_and_keep` has fetched."""
        self._config = Kubeconfig(kubeconfig)
        self._timeout, self._why_over = timeout, why_over
        self._proxy = self._config.proxy
        self._connect()
        self._has_given_up = False
        self._kept = {} if kept is None else kept
        self.server = self._config.server
        self.busy_answers = 0
        """How often the server was busy, or dropped a read. We then ask again, so earlier reads may be out of date."""
        self.server_time: float | None = None
        """The server's clock at its last answer. A lease's age is measured on it, as ours may be wrong."""

    def close(self) -> None:
        self._http.close()

    def _connect(self, rejected: Credentials | None = None) -> None:
        """Make a new client with the current credentials. The old one stays open, as another thread may be using it."""
        identity = self._config.read_credentials(rejected)
        self._http = self._config.connect(self._timeout, identity)
        self._identity = identity

    def get(self, target: str, *, only_metadata: bool = False) -> Json | None:
        """Return an object, or None if it does not exist."""
        try:
            return self.request("GET", target, only_metadata=only_metadata)
        except KubernetesError as error:
            if error.status == NOT_FOUND:
                return None
            raise

    def get_and_keep(self, target: str) -> Json | None:
        """Return a large object that is read often. It is fetched again only if the server has another version."""
        kept = self._kept.get(target)
        if kept and _version(kept) == _version(self.get(target, only_metadata=True)):
            return kept
        if found := self.get(target):
            self._kept[target] = found
        return found

    def list_if_allowed(self, collection: str, **query: str) -> list[Json] | None:
        """Return every object of a collection, or None if the kubeconfig may not list it."""
        try:
            return list(self.list(collection, **query))
        except KubernetesError as error:
            if error.status == FORBIDDEN:
                return None
            raise

    def list(self, collection: str, **query: str) -> Iterator[Json]:
        """Yield every object of a collection."""

        def fetch(token: str, on_start: pages.OnStart) -> Json:
            paging = {"limit": str(PAGE_SIZE)} | ({"continue": token} if token else {})
            return self.request("GET", collection, query=query | paging, on_start=on_start)

        for page in pages.read(fetch):
            yield from page.get("items") or []

    def create(self, collection: str, body: Json) -> Json:
        """Post an object to a collection, and return the server's answer."""
        return self.request("POST", collection, body)

    def patch(self, target: str, body: Json) -> Json:
        """Apply a JSON merge patch. With `metadata.resourceVersion` in it, it is a compare-and-swap."""
        return self.request("PATCH", target, body)

    def set_if_unchanged(self, target: str, seen: Json, field: str, values: dict[str, str]) -> None:
        """Set some keys in a field of a large object, such as `data`. It is a conflict if the object is not as `seen`.

        The server does not send the object back, as we know what it has become.
        """
        body = {"metadata": {"resourceVersion": seen["metadata"]["resourceVersion"]}, field: values}
        metadata = self.request("PATCH", target, body, only_metadata=True)["metadata"]
        if target in self._kept:
            self._kept[target] = seen | {"metadata": metadata, field: (seen.get(field) or {}) | values}

    def delete(self, target: str) -> None:
        """Delete an object, if it exists."""
        try:
            self.request("DELETE", target)
        except KubernetesError as error:
            if error.status != NOT_FOUND:
                raise

    def request(
        self,
        method: str,
        target: str,
        body: Json | None = None,
        query: dict[str, str] | None = None,
        *,
        only_metadata: bool = False,
        on_start: pages.OnStart | None = None,
    ) -> Json:
        """Send one request, and return the server's answer. `on_start` is given its first bytes as they arrive.

        While the server is busy, the request is sent again. A delete or an eviction is not, because the caller must
        first check again that it is safe.
        """

        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        if only_metadata:
            headers["Accept"] = _ONLY_METADATA

        def attempt() -> Json:
            if self._identity.has_expired:
                self._connect()
            sent = self._identity
            response, content = self._send(method, target, body, query, headers, on_start)
            if response.status_code == UNAUTHORIZED:
                self._connect(rejected=sent)  # a token or certificate may have been renewed
                response, content = self._send(method, target, body, query, headers, on_start)
            return self._answer(response, content, f"{method} {target}")

        if method == "DELETE" or (method == "POST" and target.endswith("/eviction")):
            return attempt()
        try:
            # One wait for an outage, and not one for each of the requests that meet it.
            return attempt() if self._has_given_up else until_served(attempt, self._why_over)
        except (Busy, StillBusy) as error:
            self._has_given_up = True
            raise StillBusy(str(error), error.status) from None

    def _answer(self, response: "Response", content: bytes, request: str) -> Json:
        """Return the JSON of a successful response. Raise `Busy` or `KubernetesError` for any other."""
        status = response.status_code
        try:
            answer: Json = dict(from_json(content))
        except (ValueError, TypeError):
            answer = {}
        reason = answer.get("message") or f"HTTP {status} with no Kubernetes object"
        message = f"Kubernetes at {self.server} refused {request}: {reason}"
        if status == TOO_MANY_REQUESTS or response.is_server_error:
            self.busy_answers += 1
            raise Busy(message, status, _retry_after(response))
        self._has_given_up = False
        if response.is_success and answer:
            self.server_time = _time(response.headers.get("date")) or self.server_time
            return answer
        if status in (FORBIDDEN, NOT_FOUND, CONFLICT) and answer.get("kind") != "Status":
            status = _MISDIRECTED  # a gateway's own 404 must not pass for an owner record that does not exist
        if response.status_code in (_BAD_REQUEST, UNAUTHORIZED, FORBIDDEN) and (why := self._config.why_rejected):
            message += f". {why}"
        raise KubernetesError(message, status)

    def _send(
        self,
        method: str,
        target: str,
        body: Json | None,
        query: dict[str, str] | None,
        headers: dict[str, str],
        on_start: pages.OnStart | None,
    ) -> tuple["Response", bytes]:
        """Send a request, and return the response with its content. Raise `KubernetesError` if no answer comes.

        A read whose connection is dropped is sent again at once. A write is not, as it may have landed.
        """
        from . import transport  # late, as in Kubeconfig.connect

        content = None if body is None else json.dumps(body)

        def exchange() -> tuple["Response", bytes]:
            url = transport.url_of(str(self._http.base_url), target, *(query or {}).items())
            with self._http.stream(method, url, content=content, headers=headers) as response:
                chunks = response.iter_bytes()
                start = next(chunks, b"")
                if on_start:
                    on_start(start)
                return response, b"".join((start, *chunks))

        try:
            for _ in range(_REPEATED_READS if method == "GET" else 0):
                try:
                    return exchange()
                except transport.DROPPED:
                    self.busy_answers += 1
            return exchange()
        except transport.FAILURES as error:
            reason = str(error) or type(error).__name__
            where = f"{self.server} through {self._proxy}" if self._proxy else self.server
            if "CERTIFICATE_VERIFY_FAILED" in reason:  # the server is alive, and is probably another cluster
                raise KubernetesError(
                    f"the kubeconfig does not trust the certificate of Kubernetes at {where}: {reason}. "
                    "Each new cluster has a new CA. For a fresh kubeconfig, run `k0s kubeconfig admin` on a "
                    "control plane",
                    UNAUTHORIZED,
                ) from None
            status = _PROXY_REFUSED if transport.is_refusal_by_proxy(error) else 0
            raise KubernetesError(f"cannot reach Kubernetes at {where}: {reason}", status) from None


def _version(found: Json | None) -> tuple[str, str] | None:
    return (found["metadata"]["uid"], found["metadata"]["resourceVersion"]) if found else None


def _retry_after(response: "Response") -> float:
    """Return the seconds to wait that Retry-After asks for. It is a number, or a date on the server's clock."""
    asked = response.headers.get("retry-after", "")
    if asked.isdecimal():
        return float(asked)
    return max(0, (_time(asked) or 0) - (_time(response.headers.get("date")) or time.time()))


def _time(http_date: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(http_date or "").timestamp()
    return None
