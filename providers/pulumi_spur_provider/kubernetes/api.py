"""JSON requests to a Kubernetes API server.

lightkube reads the kubeconfig and sets up TLS. Requests are ours, because a delete must carry preconditions.
"""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from ..errors import KubernetesError, SpurError
from ..retry import retry
from .kubeconfig import Kubeconfig

if TYPE_CHECKING:
    from httpx2 import Response

Json = dict[str, Any]

T = TypeVar("T")

PAGE_SIZE = 500
_RACES = 50
UNAUTHORIZED, FORBIDDEN, NOT_FOUND, CONFLICT, TOO_MANY_REQUESTS = 401, 403, 404, 409, 429


def path(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


def compare_and_swap(attempt: Callable[[], T], what: str) -> T:
    """Call `attempt`, which reads and then writes with a precondition, until nobody else has written in between."""

    def is_race(error: KubernetesError) -> bool:
        return error.status in (CONFLICT, NOT_FOUND)

    try:
        return retry(attempt, on=KubernetesError, when=is_race, pauses=[0] * _RACES)
    except KubernetesError as error:
        if is_race(error):
            raise SpurError(f"{what} keeps changing. Run the update again when others are done.") from None
        raise


class Api:
    """One connection, safe to share between threads. Every failure is a `KubernetesError`."""

    def __init__(self, kubeconfig: str, timeout: float = 30) -> None:
        self._config = Kubeconfig(kubeconfig)
        self._timeout = timeout
        self._http = self._config.connect(timeout)
        self.server = self._config.server
        self.server_time: float | None = None
        """The server's clock at its last answer. A lease's age is measured on it, as ours may be wrong."""

    def close(self) -> None:
        self._http.close()

    def get(self, target: str) -> Json | None:
        try:
            return self.request("GET", target)
        except KubernetesError as error:
            if error.status == NOT_FOUND:
                return None
            raise

    def list(self, collection: str, **query: str) -> Iterator[Json]:
        """The server makes the next page while the caller works on this one."""
        query["limit"] = str(PAGE_SIZE)
        page = self.request("GET", collection, query=query)
        with ThreadPoolExecutor(1) as ahead:
            while token := page.get("metadata", {}).get("continue"):
                following = ahead.submit(self.request, "GET", collection, query=query | {"continue": token})
                yield from page.get("items") or []
                page = following.result()
        yield from page.get("items") or []

    def create(self, collection: str, body: Json) -> Json:
        return self.request("POST", collection, body)

    def patch(self, target: str, body: Json) -> Json:
        """A JSON merge patch. With `metadata.resourceVersion` in it, it is a compare-and-swap."""
        return self.request("PATCH", target, body)

    def request(self, method: str, target: str, body: Json | None = None, query: dict[str, str] | None = None) -> Json:
        response = self._send(method, target, body, query)
        if response.status_code == UNAUTHORIZED:
            self._http = self._config.connect(self._timeout)  # an exec plugin's credentials may have expired
            response = self._send(method, target, body, query)
        if date := response.headers.get("date"):
            self.server_time = parsedate_to_datetime(date).timestamp()
        try:
            answer: Json = dict(response.json())
        except (ValueError, TypeError):
            answer = {}
        if not response.is_success or not answer:
            reason = answer.get("message") or f"HTTP {response.status_code} with no Kubernetes object"
            raise KubernetesError(
                f"Kubernetes at {self.server} refused {method} {target}: {reason}", response.status_code
            )
        return answer

    def _send(self, method: str, target: str, body: Json | None, query: dict[str, str] | None) -> "Response":
        import httpx2  # late, as in Kubeconfig.connect

        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            return self._http.request(
                method,
                target,
                params=query,
                content=None if body is None else json.dumps(body),
                headers={"Content-Type": kind, "User-Agent": "pulumi-spur"},
                extensions={"sni_hostname": self._config.server_name} if self._config.server_name else {},
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            reason = str(error) or type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in reason:  # the server is alive, and is probably another cluster
                raise KubernetesError(
                    f"the kubeconfig does not trust the certificate of Kubernetes at {self.server}: {reason}. "
                    "Each new cluster has a new CA. For a fresh kubeconfig, run `k0s kubeconfig admin` on a "
                    "control plane",
                    UNAUTHORIZED,
                ) from None
            raise KubernetesError(f"cannot reach Kubernetes at {self.server}: {reason}") from None
