"""Every call that a preview makes, as the controller and the API server count them."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import and_

from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from pulumi_spur_provider.plan.syntax.diagnostics import count
from pulumi_spur_sandbox.project import Project
from pulumi_spur_sandbox.sandbox import Sandbox

from .stacks import POOLS_AND_A_PINNING, new_project, still_site, up
from .timing import Row

_ROUNDS = 4


def calls() -> Iterator[Row]:
    with still_site() as (site, root):
        for pools in (1, 20):
            up(site, new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=pools, size=3)))
            for size, effect in ((3, "changes nothing"), (4, "takes a node for each")):
                project = new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=pools, size=size))
                of_spur, of_kubernetes = zip(*(_during_a_preview(site, project) for _ in range(_ROUNDS)), strict=True)
                assert all(each == of_spur[0] for each in of_spur), of_spur
                # The API server also counts its own calls to itself. They are periodic, so some round is without each.
                spur, kubernetes = of_spur[0], reduce(and_, of_kubernetes)
                yield (
                    f"Calls in a preview of {count(pools, 'pool')} that {effect}",
                    f"Spur: {_listed(spur)}. Kubernetes: {_listed(kubernetes)}",
                    "",
                    f"{spur.total()} and {kubernetes.total()}",
                )


def _during_a_preview(site: Sandbox, project: Project) -> tuple[Counter[str], Counter[str]]:
    assert site.kubeconfig
    site.calls.clear()
    before = _kubernetes_calls(site.kubeconfig)
    project.run("preview")
    return Counter(method for method, _ in site.calls), _kubernetes_calls(site.kubeconfig) - before


def _kubernetes_calls(kubeconfig: str) -> Counter[str]:
    with Kubeconfig(kubeconfig).connect(timeout=30) as http:
        lines = re.findall(r"^apiserver_request_total\{(.*)\} (\d+)$", http.get("/metrics").text, re.MULTILINE)
    made = Counter[str]()
    for text, number in lines:
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        if (target := "/".join(filter(None, (labels["resource"], labels["subresource"])))) != "/metrics":
            made[f"{labels['verb']} {target}"] += int(number)
    return made


def _listed(made: Counter[str]) -> str:
    return ", ".join(f"{number} {call}" for call, number in sorted(made.items()))
