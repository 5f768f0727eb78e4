"""Measure each kind of work beside its peer, and print a Markdown table. Name some to run only those."""

import signal
import sys

from . import (
    accounts,
    calls,
    drains,
    engine,
    hostlists,
    idle_rounds,
    large_programs,
    planning,
    sandbox_start,
    scale_ins,
    traffic,
)
from .replays import batch, faults, serving

BENCHMARKS = {
    "preview": engine.preview,
    "calls": calls.calls,
    "scheduling": large_programs.scheduling_calls,
    "workloads": large_programs.workloads,
    "traffic": traffic.first_up,
    "sandbox": sandbox_start.starting,
    "scale": planning.scale,
    "hostlists": hostlists.hostlists,
    "placement": planning.placement,
    "scale-ins": scale_ins.agreement,
    "pods": engine.with_pods,
    "return": engine.returning,
    "drains": drains.drains,
    "import": engine.importing,
    "serving": serving.demand,
    "batch": batch.waiting,
    "faults": faults.repair,
    "accounts": accounts.answering,
    "idle-round": idle_rounds.idle_round,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"no such benchmark: {', '.join(sorted(unknown))}. There are {', '.join(BENCHMARKS)}.")
# Started with &, we would hand Pulumi's provider an ignored SIGINT. The engine then waits 5 s for it after each run, on
# both sides of a ratio, which flatters it.
signal.signal(signal.SIGINT, signal.default_int_handler)
print("| Work | pulumi-spur | Beside | Result |\n|---|---|---|---|")
for name in sys.argv[1:] or BENCHMARKS:
    for row in BENCHMARKS[name]():
        print("|", " | ".join(row), "|", flush=True)
