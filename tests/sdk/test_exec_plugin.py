"""A kubeconfig's exec plugin runs once, and again only when its credential has expired or is rejected."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timezone
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pulumi
import pytest

import pulumi_spur as spur
from pulumi_spur import _rollout
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import credentials
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_sandbox.host.certificates import Authority
from support import loopback
from support.monitor import Monitor

HOUR = 3600


class Site:
    """An API server on loopback, and a plugin that counts its runs. Its first token is `t1`, and its next `t2`."""

    def __init__(self, directory):
        self._log, self.broken = directory / "runs", directory / "broken"
        self._log.touch()
        self.rejected, self.polls, self.server = set(), 0, None

    def kubeconfig(self, **status):
        answer = json.dumps({"status": {"token": "t%s"} | status})
        script = '[ ! -e "$3" ] && echo >> "$1" && printf "$2" $(wc -l < "$1")'
        arguments = ["-c", script, "plugin", str(self._log), answer, str(self.broken)]
        cluster = {"server": f"https://{self.server.address}", "insecure-skip-tls-verify": True}
        return loopback.kubeconfig(cluster, {"exec": {"command": "sh", "args": arguments}})

    @property
    def runs(self):
        return len(self._log.read_text())

    @property
    def tokens(self):
        return [request.headers["authorization"].removeprefix("Bearer ") for request in self.server.seen]

    def answer(self, request):
        """A store of two copies. Each is Ready on the fourth poll."""
        if request.headers["authorization"].removeprefix("Bearer ") in self.rejected:
            return loopback.status(401)
        is_poll = "fieldSelector" in parse_qs(urlsplit(request.path).query)
        self.polls += is_poll
        status = {"readyReplicas": int(self.polls % 4 == 0)}
        metadata = [{"name": name, "uid": f"{name}-{is_poll}"} for name in ("db-0-0", "db-0-1")]
        return 200, {"items": [{"metadata": each, "status": status} for each in metadata]}, {}


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with loopback.answering(site.answer, loopback.tls_context(Authority().server(), tmp_path)) as site.server:
        yield site


def get(kubeconfig):
    with closing(Api(kubeconfig)) as api:
        return api.get("/api")


def from_now(seconds, form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(time.time() + seconds, timezone.utc).strftime(form)


def test_a_rollout_runs_the_plugin_once_however_often_it_polls(site, monkeypatch):
    def body():
        from pulumi_kubernetes import Provider

        spur.PinnedStatefulSets(
            "db",
            pinning=spur.ZonePinning("pins", zones=["a", "b"], shards=1, replicas_per_shard=1),
            template={"spec": {"containers": [{"name": "main"}]}},
            namespace="default",
            opts=pulumi.ResourceOptions(providers=[Provider("k8s", kubeconfig=site.kubeconfig())]),
        )

    monkeypatch.setattr(_rollout, "_POLL_SECONDS", 0)
    Monitor().run(body)
    assert (site.polls, site.runs) == (8, 1)


def test_clients_share_one_run_even_if_they_start_together(site):
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(get, [site.kubeconfig()] * 4))
    assert site.runs == 1


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.123456789+00:00"])
def test_it_runs_again_before_an_expired_credential_would_be_sent(site, monkeypatch, form):
    with closing(Api(site.kubeconfig(expirationTimestamp=from_now(HOUR, form)))) as api:
        for later in (0, HOUR - 60, HOUR + 60, HOUR + 120):
            monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda later=later: time.time() + later))
            api.get("/api")
    assert site.tokens == ["t1", "t1", "t2", "t2"]


@pytest.mark.parametrize("expiry", ["2001-01-01T00:00:00Z", "soon", 7, None])
def test_an_expiry_that_cannot_be_used_does_not_run_it_for_each_request(site, expiry):
    for _ in range(2):
        get(site.kubeconfig(expirationTimestamp=expiry))
    assert site.runs == 1


def test_a_rejected_credential_is_renewed_once_for_all_clients(site):
    with closing(Api(site.kubeconfig())) as first, closing(Api(site.kubeconfig())) as second:
        site.rejected.add("t1")
        assert first.get("/api")
        assert second.get("/api")
    assert site.tokens == ["t1", "t2", "t1", "t2"]


def test_a_failure_is_not_kept_and_nor_is_the_credential_that_was_rejected(site):
    get(site.kubeconfig())
    site.rejected.add("t1")
    site.broken.touch()
    with pytest.raises(SpurError, match="exec plugin"):
        get(site.kubeconfig())
    site.broken.unlink()
    get(site.kubeconfig())
    assert site.tokens == ["t1", "t1", "t2"]


def test_another_environment_gets_its_own_credential(site, monkeypatch):
    for profile in ("ada", "bob", "ada"):
        monkeypatch.setenv("CLOUD_PROFILE", profile)
        get(site.kubeconfig())
    assert site.tokens == ["t1", "t2", "t1"]
