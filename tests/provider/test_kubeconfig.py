"""A kubeconfig works as it does in kubectl."""

import base64
import json
import subprocess
import sys
from contextlib import closing

import pytest
import yaml

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def works(kubeconfig):
    with closing(Api(kubeconfig)) as api:
        return api.get("/api/v1/namespaces/default")["kind"] == "Namespace"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_kubeconfig_as_a_path_with_several_contexts_and_a_file_beside_it(api_server, tmp_path, encoding):
    config = yaml.safe_load(api_server.kubeconfig)
    cluster = config["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster.pop("certificate-authority-data")))
    cluster |= {"certificate-authority": "ca.crt", "insecure-skip-tls-verify": False}
    config["contexts"].insert(0, {"name": "other", "context": {"cluster": "none"}})
    file = tmp_path / "config"
    file.write_bytes(yaml.safe_dump(config).replace("\n", "\r\n").encode(encoding))
    assert works(str(file))
    assert works(Kubeconfig(str(file)).text)
    del config["current-context"]
    with pytest.raises(SpurError, match="no current-context"):
        Kubeconfig(json.dumps(config))


def test_an_exec_plugin_that_gives_a_certificate(api_server):
    config = yaml.safe_load(api_server.kubeconfig)
    user = config["users"][0]["user"]
    script = (
        "import base64, json, os; read = lambda name: base64.b64decode(os.environ[name]).decode();"
        "print(json.dumps({'status': {'clientCertificateData': read('CERT'), 'clientKeyData': read('KEY')}}))"
    )
    env = [
        {"name": "CERT", "value": user.pop("client-certificate-data")},
        {"name": "KEY", "value": user.pop("client-key-data")},
    ]
    user["exec"] = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script],
        "env": env,
    }
    assert works(yaml.safe_dump(config))
    user["exec"]["args"] = ["-c", "raise SystemExit('log in first')"]
    with pytest.raises(SpurError, match="failed: log in first"):
        works(yaml.safe_dump(config))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "token: SECRET\n  x: [",
        "users: SECRET\n",
        "SECRET" * 20,
        "contexts: [{name: a, context: {cluster: c}}]\nclusters: [{name: c, cluster: {x: SECRET}}]",
    ],
)
def test_a_broken_kubeconfig_is_refused_without_being_quoted(text):
    with pytest.raises(SpurError, match="kubeconfig") as refusal:
        Kubeconfig(text)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize("text", ["", " \n", "# a comment\n", "---\n", "{}"])
def test_an_empty_kubeconfig_file_is_called_empty(text, tmp_path):
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(SpurError, match="is empty"):
        Kubeconfig(str(path))


def test_of_threads_that_connect_at_once_only_one_imports_the_client(api_server):
    script = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from pulumi_spur_provider.kubernetes.api import Api
kubeconfig, importers = sys.stdin.read(), set()
def watch(event, about):
    if event == "import" and about[0].startswith(("httpx2", "httpcore2")):
        importers.add(threading.get_ident())
        time.sleep(0.05)
sys.addaudithook(watch)
def version(turn):
    time.sleep(turn * 0.05)  # so that each arrives at another point of the first one's imports
    return Api(kubeconfig).get("/version")["major"]
print({*ThreadPoolExecutor(8).map(version, range(8))}, len(importers))
"""
    done = subprocess.run([sys.executable, "-c", script], input=api_server.kubeconfig, capture_output=True, text=True)
    assert done.stdout == "{'1'} 1\n", done.stderr
