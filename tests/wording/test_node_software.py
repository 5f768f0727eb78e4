"""What a preview says of the members' version of k0s, and of their GPUs."""

from plan.test_node_software import of_gpus, of_versions
from support import wording


def test_node_software():
    reports = {
        "another minor version": of_versions("v1.36.2+k0s", "v1.35.4+k0s", "v1.35.1+k0s"),
        "nothing offers the GPUs": of_gpus(0, dict),
        "ResourceSlices may not be listed": of_gpus(0, lambda: None),
    }
    wording.check("node_software", {title: wording.shown(report, 'pool "p"') for title, report in reports.items()})
