"""A crash, a lost reply, Ctrl-C or somebody else's update at any call, or no Kubernetes for a whole run."""

from contextlib import contextmanager
from unittest import mock

from pulumi_spur_provider.errors import ControllerError, KubernetesError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.spur.connection import Connection
from support.stack import Ticks

KINDS = ("crash before", "crash after", "lost reply", "race", "cancel")
UNREACHABLE = "unreachable"
OVERTAKE = "overtake"  # `pulumi cancel` lifts the lock, and a later update of the same stack runs beside this one


class Crash(BaseException):
    """The provider's process is killed: no handler of its own runs to any effect."""


class Faults:
    def __init__(self):
        self.on_record = lambda config_map, is_new: None
        self.on_eviction = lambda pod: None
        self.arm(None)

    def arm(self, kind, skip=0, writes_only=False, race=None, cancel=None, overtake=None):
        """Strike once, after letting `skip` calls through."""
        self._kind, self._skip, self._writes_only, self._race, self._cancel = kind, skip, writes_only, race, cancel
        self._overtake, self._has_read_the_record = overtake, False

    def chance_to_overtake(self):
        """A run is overtaken as it waits, deletes or writes the record. A look then comes before its next wipe."""
        if self._kind != OVERTAKE or not self._has_read_the_record:
            return
        if self._skip:
            self._skip -= 1
        else:
            self._kind = None
            self._overtake()

    @property
    def has_struck(self):
        return self._kind is None

    @property
    def kubernetes_is_unreachable(self):
        return self._kind == UNREACHABLE

    def around(self, call, writes, lost):
        if self._kind in (None, UNREACHABLE, OVERTAKE) or (self._writes_only and not writes):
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
        faults, real_call, real_sleep = self, Connection.call, Ticks.sleep

        def sleep(clock, seconds):
            faults.chance_to_overtake()
            real_sleep(clock, seconds)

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

            def request(self, method, path, *rest, **named):
                if faults.kubernetes_is_unreachable:
                    raise KubernetesError("cannot reach Kubernetes: its name does not resolve")
                if path.endswith(record.NAME):
                    if method != "GET":
                        faults.chance_to_overtake()
                    faults._has_read_the_record = True
                if path.endswith("/eviction"):
                    faults.on_eviction(path.split("/")[-2])

                def send():
                    answer = Api.request(self, method, path, *rest, **named)
                    if method != "GET" and answer.get("metadata", {}).get("name") == record.NAME:
                        faults.on_record(Api.request(self, "GET", record.PATH), method == "POST")
                    return answer

                return faults.around(send, method != "GET", KubernetesError("the reply was lost"))

        with (
            mock.patch.object(Connection, "call", call),
            mock.patch.object(Ticks, "sleep", sleep),
            mock.patch("pulumi_spur_provider.run.sources.Api", SharedApi),
            mock.patch("pulumi_spur_provider.converge.task.Api", SharedApi),
        ):
            yield
