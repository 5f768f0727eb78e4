"""What an update of many pools reads from Kubernetes, and how many admin kubeconfigs it has Spur mint."""

import json
import re
import socket
from collections import Counter
from contextlib import closing

import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.kubernetes.api import Api
from support import kube
from support.stack import ApplyFailed, Stack

FLEET = {"nodes": {"svc[1-2]": {}, "n[01-26]": {}}}
SCOPE = {"nodes": "svc[1-2]"}


def pools(number):
    return {f"p{each}": {"nodes": "n[01-26]", "size": 2} for each in range(number)}


def minted(site):
    return sum(method == "ClusterKubeconfig" and request.admin for method, request in site.calls)


def test_a_pool_reads_no_more_for_the_pools_before_it(stepped, monkeypatch):
    site, received, records, history_writers = stepped(FLEET), Counter(), Counter(), []
    stack = Stack(site, SCOPE)
    stack.up(preview=False)

    def request(api, *given, real=Api.request, **named):
        answer = real(api, *given, **named)
        if api is site.kubernetes.api:  # the kubelets'
            return answer
        pool = stack.acting[1]
        if given[0] == "PATCH" and "history" in given[1]:
            history_writers.append(pool)
        if answer.get("kind") == "ConfigMap" and "owners.json" in answer.get("data", ()):  # the record, which grows
            records[pool] += given[0] == "GET"
        else:
            received[pool] += len(json.dumps(answer))
        return answer

    monkeypatch.setattr(Api, "request", request)
    site.calls.clear()
    stack.pools = pools(13)
    stack.up(preview=False)
    assert received["p11"] < 1.1 * received["p1"]
    assert records["p11"] == 0
    assert history_writers == ["p12"]  # only the last
    assert (minted(site), len(kube.owners(site))) == (1, 28)
    assert not stack.preview().changed


def test_a_kept_owner_record_follows_what_others_do_to_it(stepped):
    site = stepped(FLEET)
    Stack(site, SCOPE).up(preview=False)
    target = f"/api/v1/namespaces/kube-system/configmaps/{record.NAME}"
    with closing(Api(site.kubernetes.kubeconfig)) as api:
        assert api.get_and_keep(target) is api.get_and_keep(target)
        changed = site.kubernetes.api.patch(target, {"data": {"theirs": "new"}})
        assert api.get_and_keep(target) == changed
        api.set_if_unchanged(target, changed, "data", {"ours": "newer"})
        kept, stored = api.get_and_keep(target), site.kubernetes.api.get(target)
        assert (kept["data"], kept["metadata"]) == (stored["data"], stored["metadata"])
        with pytest.raises(KubernetesError, match="has been modified"):
            api.set_if_unchanged(target, changed, "data", {"ours": "stale"})
        assert api.get_and_keep(target) is kept
        site.kubernetes.api.request("DELETE", target)
        assert api.get_and_keep(target) is None


def test_the_runs_kubeconfig_is_renewed_once_it_fails(stepped):
    site = stepped(FLEET)
    stack = Stack(site, SCOPE)
    stack.up(preview=False)

    def stop_its_control_plane(key, *_):
        controller = stack.last.session.controller
        controller._kubeconfig = re.sub(r"(https://127\.0\.0\.1):\d+", rf"\1:{port}", controller._kubeconfig)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        site.calls.clear()
        stack.pools, stack.on_claim = pools(2), stop_its_control_plane
        stack.up(preview=False)
    assert (minted(site), len(kube.owners(site))) == (2, 6)


def test_a_misnamed_node_is_still_told_from_another_pools(stepped):
    site = stepped({"nodes": {"svc[1-2]": {}, "n[01-04]": {}, "far1": {"hostname": "host-17"}}})
    stack = Stack(site, SCOPE, {"a": {"nodes": "n[01-04]"}, "b": {"nodes": "far1", "timeout": 90}})
    with pytest.raises(ApplyFailed, match=re.escape('node_names={"far1": "host-17"}')):
        stack.up()
