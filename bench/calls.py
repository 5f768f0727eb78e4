"""Every call that a preview makes, as the controller and a gateway before the API server count them."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from pulumi_spur_provider.plan.syntax.diagnostics import count
from pulumi_spur_sandbox.sandbox import Sandbox

from .stacks import POOLS_AND_A_PINNING, new_project, still_site, up
from .timing import Row


def calls() -> Iterator[Row]:
    with still_site() as (site, root), _gateway(site) as requests:
        for pools in (1, 20):
            up(site, new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=pools, size=3)))
            for size, effect in ((3, "changes nothing"), (4, "takes a node for each")):
                project = new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=pools, size=size))
                site.calls.clear()
                requests.clear()
                project.run("preview")
                of_spur = [method for method, _ in site.calls]
                yield (
                    f"Calls in a preview of {count(pools, 'pool')} that {effect}",
                    f"Spur: {_listed(of_spur)}. Kubernetes: {_listed(requests)}",
                    "",
                    f"{len(of_spur)} and {len(requests)}",
                )


@contextmanager
def _gateway(site: Sandbox) -> Iterator[list[str]]:
    """The kubeconfig that Spur serves leads through it. The API server's metrics would count its own calls too."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def pass_on(self) -> None:
            requests.append(f"{self.command} {urlsplit(self.path).path.rpartition('/')[2]}")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
            reply = real.request(self.command, self.path, content=body, headers=headers)
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = pass_on

        def log_message(self, *_: object) -> None:
            pass

    def through_the_gateway(method, request, proceed):
        answer = proceed()
        if method == "ClusterKubeconfig":
            cluster = {"name": "gateway", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            context = {"name": "gateway", "context": {"cluster": "gateway"}}
            answer.kubeconfig = json.dumps({"clusters": [cluster], "contexts": [context], "current-context": "gateway"})
        return answer

    assert site.kubeconfig
    with Kubeconfig(site.kubeconfig).connect(30) as real, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.intercept = through_the_gateway
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield requests
        finally:
            server.shutdown()


def _listed(made: list[str]) -> str:
    return ", ".join(f"{number} {call}" for call, number in sorted(Counter(made).items()))
