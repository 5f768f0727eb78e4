"""What a first update of many pools sends to Kubernetes and gets from it, as a relay on loopback counts it."""

import select
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from .stacks import new_project, still_site, up
from .timing import Row

_FLEET = {
    "partitions": {"services": {"nodes": "svc[1-2]"}, "gpu": {"nodes": "gpu[001-240]"}},
    "nodes": {"svc[1-2]": {}, "gpu[001-240]": {"gpus": 8}},
}
_PROGRAM = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
for n in range({pools}):
    spur.NodePool(f"p{{n}}", cluster=cluster, partition="gpu", size=6)
"""


def first_up() -> Iterator[Row]:
    (many, kubeconfigs), (few, _) = _traffic(40), _traffic(4)
    for what, directions in (("bytes", ("sent", "received")), ("bytes, only those received", ("received",))):
        ours, beside = (sum(counted[each] for each in directions) for counted in (many, few))
        yield (
            f"A first `up` of 40 pools of 6: Kubernetes {what}",
            f"{ours / 1e6:.2f} MB",
            f"4 pools: {beside / 1e6:.2f} MB",
            f"{ours / beside:.1f} x",
        )
    yield "The same: admin kubeconfigs that Spur mints", str(kubeconfigs), "", ""


def _traffic(pools: int) -> tuple[Counter[str], int]:
    minted = []
    with still_site(_FLEET) as (site, root):
        assert site.kubernetes
        server = urlsplit(site.kubernetes.api.server)
        with _relay((server.hostname, server.port)) as (port, counted):

            def through_the_relay(method, request, proceed):
                answer = proceed()
                if method == "ClusterKubeconfig":
                    minted.append(method)
                    answer.kubeconfig = answer.kubeconfig.replace(server.netloc, f"{server.hostname}:{port}")
                return answer

            site.intercept = through_the_relay
            up(site, new_project(site, root, "ours", _PROGRAM.format(pools=pools)))
        assert len(site.operator.members()) == 2 + 6 * pools
    return counted, len(minted)


@contextmanager
def _relay(target: tuple[str, int]) -> Iterator[tuple[int, Counter[str]]]:
    counted, lock = Counter[str](), threading.Lock()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(target) as server, suppress(OSError):
                routes = {self.request: (server, "sent"), server: (self.request, "received")}
                while True:
                    for source in select.select(routes, [], [])[0]:
                        if not (data := source.recv(65536)):
                            return
                        routes[source][0].sendall(data)
                        with lock:
                            counted[routes[source][1]] += len(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_address[1], counted
        finally:
            relay.shutdown()
