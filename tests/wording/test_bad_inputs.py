"""What a user is told about an input that is refused."""

import json

from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.specs import ClusterSpec
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from support import wording
from support.bad_inputs import REFUSED, report_on

WINDOWS = [
    {"start": "0 25 * * *", "duration": "10h", "size": 2},
    {"start": "0 8 * *", "duration": "10h", "size": 2},
    {"start": "0 8 * * *", "duration": 10, "size": 2},
    *(
        {"start": start, "duration": "10h", "size": 2}
        for start in ("CRON_TZ=Asia/Tokyo 0 17 * * *", "0 8 ? * 2-6", "@reboot")
    ),
]
OF_A_CLUSTER = [("node_names", "site.example"), ("node_names", "{name}_1"), ("control_plane_replicas", 2)]


def test_wording():
    examples = {
        f"{path} = {json.dumps(value)}": wording.shown(report_on(path, value), 'pool "p"')
        for path, value in [*REFUSED, *(("schedule", window) for window in WINDOWS)]
    }
    for key, value in OF_A_CLUSTER:
        inputs.parse(ClusterSpec, {key: value}, report := Report())
        examples[f"{key} = {json.dumps(value)}"] = wording.shown(report, 'cluster "main"')
    wording.check("bad_inputs", examples)
