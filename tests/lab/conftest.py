import json
import os
from contextlib import ExitStack

import pytest

from pulumi_spur_sandbox.admin.operator import Operator
from pulumi_spur_sandbox.spur.wire import Remote

from .machines import CONTROLLER, PROGRAMS, Lab


class Site:
    """A lab, as the tests of the engine know a sandbox."""

    def __init__(self, lab):
        self.machines = lab.machines
        self.operator = Operator(lambda _: Remote(CONTROLLER, timeout=60), None, None, 30)
        # HOME, so that no token of whoever runs this is found.
        self.environment = {"SPUR_CONTROLLER_ADDR": CONTROLLER, "HOME": str(lab.directory)}

    def kubectl(self, *arguments, input=None):
        return self.machines["svc1"].run("k0s", "kubectl", *arguments, input=input)

    def items(self, *arguments):
        listed = json.loads(self.kubectl("get", *arguments, "-o", "json"))["items"]
        return {item["metadata"]["name"]: item for item in listed}

    def running_pods(self, *arguments):
        """Each one's Node, sorted."""
        pods = [pod for pod in self.items("pods", *arguments).values() if "deletionTimestamp" not in pod["metadata"]]
        return sorted(pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running")


@pytest.fixture
def lab(eventually):
    """Boots machines, each given as its Spur labels and perhaps a `hostname`."""
    if missing := [name for name in PROGRAMS if not os.environ.get(name)]:
        pytest.exit(f"the lab needs {', '.join(missing)}: see docs/reference/verification.md", returncode=2)
    with ExitStack() as stack:

        def boot(machines, conf="allow_admin_kubeconfig = true"):
            site = Site(entered := stack.enter_context(Lab(conf)))
            for name, labels in machines.items():
                entered.add(name, **labels)
            eventually(lambda: site.operator.inventory().keys() == machines.keys())
            return site

        yield boot
