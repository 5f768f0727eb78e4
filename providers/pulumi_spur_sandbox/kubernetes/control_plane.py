"""A real Kubernetes control plane on loopback."""

import base64
import json
import tempfile
import threading
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx2
import yaml

from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig

from ..host.certificates import Authority
from ..host.processes import LOOPBACK, Process, reserve_port, write_private
from ..tools import ensure_kubernetes
from . import volumes
from .etcd import Etcd

ADMIN_GROUP = "system:masters"

_CONTROLLERS = (
    "clusterrole-aggregation,daemonset,deployment,disruption,endpoint,endpointslice,ephemeral-volume,"
    "garbagecollector,horizontalpodautoscaling,job,namespace,persistentvolume-binder,podgc,pv-protection,"
    "pvc-protection,replicaset,serviceaccount,statefulset"
)
# Nothing of the user's, such as ETCD_* or a proxy, may steer these programs. This one lets etcd 3.4 start on Arm.
_ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"}
_LIGHT_LOAD_ENVIRONMENT = {"GOMAXPROCS": "1", "GOGC": "300"}
_QPS = 1000
# The sandbox's own clients ask for this name by SNI, and get a certificate that outlasts every cluster's CA.
_INTERNAL_NAME = "internal.sandbox.invalid"
_SERVING_PAIR = "serving.pem"  # one file, so that a reload never meets a new certificate with an old key
_CLIENT_CAS = "client-cas.pem"


class LocalKubernetes:
    """etcd and kube-apiserver, and with `workloads` also the scheduler and the controller manager.

    A context manager. It has no kubelets of its own: the nodes of a `Sandbox` bring those.
    `light_load` saves CPU where requests come one at a time, as in tests: each program has one thread and collects
    garbage less often, and the API server does not queue requests.
    """

    kubeconfig: str
    """An admin's kubeconfig under the current CA, as text."""
    api: Api
    """An admin's connection, which works under every CA."""

    def __init__(self, workloads: bool = True, *, light_load: bool = False) -> None:
        self.workloads = workloads
        self._light_load = light_load
        self._environment = _ENVIRONMENT | (_LIGHT_LOAD_ENVIRONMENT if light_load else {})
        self._internal_authority = Authority("pulumi-spur sandbox internal")
        self._api_server: Process | None = None
        self._api_server_lock = threading.Lock()
        self._wiping = threading.Lock()

    def __enter__(self) -> "LocalKubernetes":
        self._programs = ensure_kubernetes()
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spur-kubernetes-")))
            self._etcd = Etcd(self._programs / "etcd", self._directory, self._environment, stack)
            self._port = reserve_port(stack)
            self._internal_kubeconfig = self._kubeconfig(self._internal_authority, "admin", [ADMIN_GROUP])
            self._api_flags = self._prepare_api_server()
            self.replace_ca()
            stack.callback(self.stop_api)
            self.start_api()
            self.api = Api(self._internal_kubeconfig)
            stack.callback(self.api.close)
            volumes.install(self.api)
            if self.workloads:
                self._start_controllers(stack)
            self._uid: str = self.api.request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
            self._etcd.save()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def kubeconfig_for(self, user: str, *groups: str) -> str:
        """Return a kubeconfig with a new client certificate. The user can do only what RBAC grants."""
        return self._kubeconfig(self._authority, user, groups)

    def replace_ca(self) -> None:
        """Switch to a new CA. Returns once the API server, which watches these files, has read them."""
        with self._api_server_lock:
            self._authority = Authority()
            serving = self._authority.server()
            self._write(_SERVING_PAIR, serving.certificate + serving.key)
            # Without the old CA, a connection that is still open is refused too.
            self._write(_CLIENT_CAS, self._authority.certificate + self._internal_authority.certificate)
            self.kubeconfig = self.kubeconfig_for("admin", ADMIN_GROUP)
            self._wait_for_api()

    def start_api(self) -> None:
        """Start the API server, always on the same port, unless it is running."""
        with self._api_server_lock:
            if self._api_server is None:
                self._api_server = self._run("kube-apiserver", self._api_flags)
                self._wait_for_api()

    def stop_api(self) -> None:
        with self._api_server_lock:
            if self._api_server:
                self._api_server.kill()
                self._api_server = None

    def wipe(self) -> None:
        """Delete every object made since the start and give kube-system a new UID, as a control plane's reset does.

        It goes straight to etcd. The API server has no watch cache, so its next answer shows it.
        """
        with self._wiping:
            old, self._uid = self._uid, str(uuid.uuid4())
            self._etcd.restore()
            self._etcd.edit_saved(b"/registry/namespaces/kube-system", old.encode(), self._uid.encode())

    def revision(self) -> int:
        """Return a number that grows whenever any object changes."""
        return self._etcd.revision()

    def _kubeconfig(self, authority: Authority, user: str, groups: Sequence[str]) -> str:
        pair = authority.client(user, *groups)
        cluster = {
            "server": f"https://{LOOPBACK}:{self._port}",
            "certificate-authority-data": _base64(authority.certificate),
        }
        if authority is self._internal_authority:
            cluster["tls-server-name"] = _INTERNAL_NAME
        credentials = {"client-certificate-data": _base64(pair.certificate), "client-key-data": _base64(pair.key)}
        return yaml.dump(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "sandbox",
                "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": user, "user": credentials}],
            },
            Dumper=yaml.CSafeDumper,
        )

    def _wait_for_api(self) -> None:
        if self._api_server:
            with Kubeconfig(self.kubeconfig).connect(timeout=5) as http:
                self._api_server.wait_until(lambda: _is_ready(http))

    def _prepare_api_server(self) -> list[str]:
        internal = self._internal_authority.server(_INTERNAL_NAME)
        internal_pair = self._write("internal.pem", internal.certificate + internal.key)
        signing_key = self._write("service-accounts.key", self._internal_authority.client("service-accounts").key)
        # Each of these plugins leaves work for a controller that is not running.
        plugins_off = ["TaintNodesByCondition"]
        if not self.workloads:
            plugins_off += ["ServiceAccount", "StorageObjectInUseProtection"]
        return [
            f"--etcd-servers={self._etcd.url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self._directory / _SERVING_PAIR}",
            f"--tls-private-key-file={self._directory / _SERVING_PAIR}",
            # Relative names, as this flag is split at commas and colons.
            f"--tls-sni-cert-key={internal_pair.name},{internal_pair.name}:{_INTERNAL_NAME}",
            f"--client-ca-file={self._directory / _CLIENT_CAS}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            f"--disable-admission-plugins={','.join(plugins_off)}",
            "--allow-privileged",
            "--watch-cache=false",
            f"--enable-priority-and-fairness={not self._light_load}",
        ]

    def start_scheduler(self) -> Process:
        """One is running already if there are `workloads`. The caller kills this one."""
        kubeconfig = self._write("kubeconfig", self._internal_kubeconfig)
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(kubeconfig), "qps": _QPS, "burst": _QPS},
        }
        flags = ["--secure-port=0", f"--config={self._write('scheduler.json', json.dumps(configuration))}"]
        return self._run("kube-scheduler", flags)

    def _start_controllers(self, stack: ExitStack) -> None:
        stack.callback(self.start_scheduler().kill)
        flags = [
            "--secure-port=0",
            "--leader-elect=false",
            f"--kubeconfig={self._directory / 'kubeconfig'}",
            f"--controllers={_CONTROLLERS}",
            "--horizontal-pod-autoscaler-sync-period=1s",  # it would wait 15 s of real time before its first look
            f"--kube-api-qps={_QPS}",
            f"--kube-api-burst={_QPS}",
            f"--flex-volume-plugin-dir={self._directory / 'flex'}",  # it would create one under /usr
        ]
        manager = self._run("kube-controller-manager", flags)
        stack.callback(manager.kill)
        accounts = [f"/api/v1/namespaces/{name}/serviceaccounts/default" for name in ("default", volumes.NAMESPACE)]
        manager.wait_until(lambda: all(map(self.api.get, accounts)))

    def _run(self, program: str, flags: list[str]) -> Process:
        return Process([self._programs / program, *flags], self._directory / f"{program}.log", self._environment)

    def _write(self, name: str, text: str) -> Path:
        return write_private(self._directory / name, text)


def _is_ready(http: httpx2.Client) -> bool:
    try:
        return all(http.get(target).is_success for target in ("/readyz", "/api/v1/namespaces/default"))
    except httpx2.HTTPError:
        return False


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
