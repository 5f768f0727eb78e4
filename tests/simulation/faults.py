"""A crash, a lost reply, Ctrl-C or somebody else's update at any call, or no Kubernetes for a whole run."""

from contextlib import contextmanager
from unittest import mock

from pulumi_spur_provider.errors import ControllerError, KubernetesError
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.spur.connection import Connection

KINDS = ("crash before", "crash after", "lost reply", "race", "cancel")
UNREACHABLE = "unreachable"


class Crash(BaseException):
    """The provider's process is killed: no handler of its own runs to any effect."""


class Faults:
    def __init__(self):
        self.on_record = lambda config_map, is_new: None
        self.arm(None)

    def arm(self, kind, skip=0, writes_only=False, race=None, cancel=None):
        """Strike once, after letting `skip` calls through."""
        self._kind, self._skip, self._writes_only, self._race, self._cancel = kind, skip, writes_only, race, cancel

    @property
    def kubernetes_is_unreachable(self):
        return self._kind == UNREACHABLE

    def around(self, call, writes, lost):
        if self._kind in (None, UNREACHABLE) or (self._writes_only and not writes):
            return call()
        if self._skip:
            self._skip -= 1
            return call()
        kind, self._kind = self._kind, None
        if kind == "race":
            self._race()
            return call()
        if kind == "cancel":  # while the call is on its way
            try:
                return call()
            finally:
                self._cancel()
        if kind != "crash before":
            call()
        raise lost if kind == "lost reply" else Crash

    @contextmanager
    def installed(self, api):
        faults, real_call = self, Connection.call

        def call(connection, method, **fields):
            writes = bool(fields.get("nodes") and method.startswith("Cluster")) or method == "ClusterDown"
            lost = ControllerError("the reply was lost", "UNAVAILABLE")
            return faults.around(lambda: real_call(connection, method, **fields), writes, lost)

        class SharedApi(Api):
            """The same server over one open connection: handshakes would take most of a history's time."""

            def __init__(self, kubeconfig, **_):
                vars(self).update(vars(api))

            def close(self):
                pass

            def request(self, method, *rest, **named):
                if faults.kubernetes_is_unreachable:
                    raise KubernetesError("cannot reach Kubernetes: its name does not resolve")

                def send():
                    answer = Api.request(self, method, *rest, **named)
                    if method != "GET" and answer.get("kind") == "ConfigMap":
                        faults.on_record(answer, method == "POST")
                    return answer

                return faults.around(send, method != "GET", KubernetesError("the reply was lost"))

        with (
            mock.patch.object(Connection, "call", call),
            mock.patch("pulumi_spur_provider.run.sources.Api", SharedApi),
            mock.patch("pulumi_spur_provider.converge.task.Api", SharedApi),
        ):
            yield
