"""The stand-in against what a real spurctld answered."""

import json
from pathlib import Path

import pytest
from google.protobuf import json_format

from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.spur import rpc
from pulumi_spur_sandbox.spur.auth import Signer

TRANSCRIPTS = Path(__file__).parents[1] / "transcripts"
RECORDINGS = sorted(TRANSCRIPTS.glob("*.jsonl"))
SAMPLES = json.loads((TRANSCRIPTS / "wire-samples.json").read_text())


def fields(message):
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def as_recorded(response):
    """Recordings leave out free text, times, jobs' sizes and the host name, and sort what comes in no fixed order."""
    found = {key: value for key, value in fields(response).items() if key not in ("message", "hostname", "server_time")}
    for key in found.keys() & {"nodes", "partitions"}:
        found[key].sort(key=lambda item: item.get("name") or item["node"])
    for node in found.get("nodes", []):
        if "reason" in node:
            node["reason"] = "*"
    for job in found.get("jobs", []):
        del job["start_time"], job["num_nodes"], job["resources"]
    if "kubeconfig" in found:
        api = Api(found["kubeconfig"])
        assert api.get("/api/v1/namespaces/kube-system")
        api.close()
        found["kubeconfig"] = "kind: Config\n"  # all that the recorded agents gave
    return found


def token_for(sandbox, user, admin, expired=False, wrong_key=False):
    issue = Signer().issue if wrong_key else sandbox.token
    return issue(user, admin=admin, lifetime=-3600 if expired else 3600)


def play(sandbox, event):
    match event:
        case {"do": "tick"}:
            sandbox.tick()
        case {"do": "register", "nodes": nodes}:
            for name, machine in nodes.items():
                if name in sandbox.nodes:
                    sandbox.nodes[name].boot(machine["labels"])
                else:
                    sandbox.add_node(name, **machine)
        case {"do": "job", **job}:
            sandbox.operator.submit(**job)
        case {"becomes": "unreachable", "node": name}:
            sandbox.nodes[name].crash()
        case {"becomes": "reachable", "node": name}:
            sandbox.nodes[name].boot()
        case {"becomes": "failing" | "healthy" as condition, "node": name}:
            sandbox.nodes[name].failing = condition == "failing"
        case {"becomes": "undrainable", "node": name}:
            sandbox.nodes[name].undrainable = True
        case _:
            pytest.fail(f"unknown event {event}")


@pytest.mark.parametrize("agent_servers", [True, False], ids=["grpc", "in-process"])
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_replay(recording, agent_servers, start, client, api_server):
    header, *events = map(json.loads, recording.read_text().splitlines())
    options = {"allow_admin_kubeconfig": False} | {
        key.replace("k8s_provisioning_timeout_secs", "provisioning_timeout"): value
        for key, value in header["config"].items()
    }
    # The recorded agents drained nodes that had no Node object, which kubectl refuses.
    kubernetes = recording.stem != "ceiling" and api_server
    fleet = {"partitions": header["partitions"]}
    sandbox = start(fleet, generation="v0.9", kubernetes=kubernetes, agent_servers=agent_servers, **options)

    for line, event in enumerate(events, start=2):
        if "do" in event:
            play(sandbox, event)
            continue
        token = token_for(sandbox, **event["credential"]) if "credential" in event else None
        answer = client(sandbox, event["rpc"], token, future=True, **event["request"])
        assert answer.code().name == event["code"], f"line {line}: {answer.details()}"
        if event["code"] == "OK":
            assert as_recorded(answer.result()) == event["response"], f"line {line}"


def test_there_are_recordings():
    assert len(RECORDINGS) >= 11


@pytest.mark.parametrize("name", SAMPLES)
def test_our_proto_reads_spurs_bytes(name):
    sample = SAMPLES[name]
    for side in sample.keys() & {"request", "response"}:
        message = getattr(rpc.CONTROLLER[name], side).FromString(bytes.fromhex(sample[f"{side}_hex"]))
        assert fields(message) == sample[side]
