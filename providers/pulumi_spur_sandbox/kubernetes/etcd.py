"""A real etcd on loopback, which can be put back as it was."""

import base64
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx2

from ..host.processes import LOOPBACK, Process, reserve_port


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


_KUBERNETES_KEYS = {"key": _encode(b"/registry/"), "range_end": _encode(b"/registry0")}


class Etcd:
    """Runs until `stack` closes."""

    def __init__(self, program: Path, directory: Path, environment: Mapping[str, str], stack: ExitStack) -> None:
        self.url, peer_url = (f"http://{LOOPBACK}:{reserve_port(stack)}" for _ in range(2))
        flags = [
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            "--max-txn-ops=1000000",
            "--max-request-bytes=104857600",
        ]
        process = Process([program, *flags], directory / "etcd.log", environment)
        stack.callback(process.kill)
        self._http = stack.enter_context(httpx2.Client(base_url=self.url, timeout=60, trust_env=False))
        process.wait_until(self._answers)
        self._saved: dict[str, str] = {}
        self._saved_at = 0

    def revision(self) -> int:
        """Return a number that grows with every write."""
        return int(self._post("range", {"key": _encode(b"none")})["header"]["revision"])

    def save(self) -> None:
        """Remember what Kubernetes has stored so far."""
        answer = self._post("range", _KUBERNETES_KEYS)
        self._saved = {entry["key"]: entry["value"] for entry in answer["kvs"]}
        self._saved_at = int(answer["header"]["revision"])

    def edit_saved(self, key: bytes, old: bytes, new: bytes) -> None:
        """Replace some bytes in a remembered value, and store it."""
        self._saved[_encode(key)] = _encode(base64.b64decode(self._saved[_encode(key)]).replace(old, new))
        self._post("put", {"key": _encode(key), "value": self._saved[_encode(key)]})

    def restore(self) -> None:
        """Undo every write since `save`, in one transaction."""
        entries = self._post("range", _KUBERNETES_KEYS | {"keys_only": True})["kvs"]
        written = {entry["key"]: int(entry["mod_revision"]) for entry in entries}
        deletes = [{"request_delete_range": {"key": key}} for key in written if key not in self._saved]
        puts = [
            {"request_put": {"key": key, "value": value}}
            for key, value in self._saved.items()
            if key not in written or written[key] > self._saved_at
        ]
        self._saved_at = int(self._post("txn", {"success": deletes + puts})["header"]["revision"])

    def _answers(self) -> bool:
        try:
            return self.revision() > 0
        except httpx2.HTTPError:
            return False

    def _post(self, operation: str, body: Mapping[str, Any]) -> Any:
        return self._http.post(f"/v3/kv/{operation}", json=body).raise_for_status().json()
