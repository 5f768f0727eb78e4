"""Calls the real providers in the order that Pulumi's engine does, in this process and in milliseconds.

What only the engine can show is tested with the engine, in tests/engine.
"""

import json
import sys
from contextlib import closing
from dataclasses import dataclass, field

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.engine.log import Log
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.resources import claims, membership
from pulumi_spur_provider.resources.base import Refused
from pulumi_spur_provider.run.session import Clock, Session

PROVIDERS = {
    "cluster": claims.ClusterClaimProvider,
    "reference": claims.ClusterReferenceProvider,
    "pool": claims.PoolClaimProvider,
    "cluster-membership": membership.ClusterMembershipProvider,
    "pool-membership": membership.PoolMembershipProvider,
}
DELETION_ORDER = ["pool-membership", "pool", "cluster-membership", "cluster", "reference"]


class PlanRefused(Exception):
    """By `check` or `diff`, and so in a preview."""


class ApplyFailed(Exception):
    pass


class Lines(Log):
    def __init__(self):
        self.lines = []

    def write(self, kind, text, urn=""):
        self.lines.append(text)

    def __str__(self):
        return "\n".join(self.lines)


class Ticks(Clock):
    def __init__(self, sandbox):
        self.sandbox, self.seconds = sandbox, 0

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += 30
        self.sandbox.tick()


@dataclass
class Resource:
    inputs: dict
    outputs: dict
    goes_with: tuple | None = None
    retained: bool = False


@dataclass
class Run:
    session: Session
    preview: bool
    changed: list = field(default_factory=list)
    seen: dict = field(default_factory=dict)

    @property
    def text(self):
        return str(self.session.log)


class Stack:
    """`cluster` is a ScopedK0sCluster's inputs, or None for `get`. `pools` has each NodePool's by name."""

    def __init__(self, sandbox, cluster=None, pools=None, name="platform", config=None):
        self.sandbox, self.name, self.cluster, self.pools = sandbox, name, cluster, pools or {}
        self.cluster_name = "main"
        self.config = config or {}
        self.state = {}
        self.acting = None
        self.on_claim = lambda key, before, after: None

    def claim(self, name):
        kind = "pool" if ("pool", name) in self.state else "cluster"
        return self._claim_in((kind, name), self.state[kind, name].outputs)

    def members(self, name):
        return {node: member.state for node, member in self.claim(name).shown.items()}

    def preview(self):
        return self._run(True, self._program)

    def up(self, preview=True):
        if preview:
            self.preview()
        return self._run(False, self._program)

    def destroy(self):
        return self._run(False, lambda run: None)

    def _run(self, preview, program):
        environment = {key: value for key, value in self.sandbox.environment.items() if key != "KUBECONFIG"}
        with closing(Session(self.config.get, environment, Lines(), Ticks(self.sandbox))) as session:
            run = self.last = Run(session, preview)
            try:
                program(run)
                self._delete_the_rest(run)
            finally:
                vars(sys).pop("tracebacklimit", None)
        return run

    def _program(self, run):
        owned = self.cluster is not None
        key = ("cluster" if owned else "reference", self.cluster_name)
        inputs = dict(self.cluster or {})
        access, retained = inputs.pop("kubeconfig", None), bool(inputs.get("adopt"))
        cluster = self._register(run, key, _props(inputs, access), retained=retained)
        memberships = [(key, cluster, access, retained)] if owned else []
        earlier = []
        for name, given in self.pools.items():
            inputs = {"name": name} | given
            own_access = inputs.pop("kubeconfig", access)
            links = {keys.CLUSTER: cluster[keys.PLAN], keys.HOME: cluster[keys.TOKEN], keys.POOLS: earlier[:]}
            along = key if owned and not retained else None
            pool = self._register(run, ("pool", name), _props(inputs, own_access) | links, goes_with=along)
            earlier.append(pool[keys.PLAN])
            memberships.append((("pool", name), pool, own_access, False))
        for (kind, name), claim, kubeconfig, kept in memberships:
            props = {keys.PLAN: claim[keys.PLAN], keys.TOKEN: claim[keys.TOKEN]}
            props |= {keys.REVISION: json.loads(claim[keys.OUTPUTS])[keys.REVISION]}
            props |= {keys.KUBECONFIG: kubeconfig} if kubeconfig else {}
            self._register(run, (f"{kind}-membership", name), props, retained=kept)

    def _register(self, run, key, props, **options):
        provider, old = PROVIDERS[key[0]](run.session), self.state.get(key)
        context = {"resource": key[1], "stack": self.name, "preview": run.preview, "pools": list(self.pools)}
        self.acting = (self.name, key[1])
        checked = provider.check(
            old.inputs if old else {}, props | {keys.CONTEXT: json.dumps(context), keys.URN: key[1]}
        )
        if checked.failures:
            raise PlanRefused("\n".join(failure.reason for failure in checked.failures))
        inputs = checked.inputs
        try:
            diff = old and provider.diff("id", old.outputs, inputs)
        except Refused as refusal:
            raise PlanRefused(str(refusal)) from None
        if old and not diff.changes:
            outputs = old.outputs
        else:
            run.changed.append(key)
            outputs = inputs if run.preview else self._change(key, provider, old, inputs, diff)
        run.seen[key] = outputs
        if not run.preview:
            self.state[key] = Resource(inputs, outputs, **options)
            if key[0] in ("cluster", "pool"):
                self.on_claim(key, old and self._claim_in(key, old.inputs), self._claim_in(key, inputs))
        return outputs

    def _change(self, key, provider, old, inputs, diff):
        try:
            if old and diff.replaces:
                if not old.retained:
                    provider.delete("id", old.outputs)
                del self.state[key]
                old = None
            return (provider.update("id", old.outputs, inputs) if old else provider.create(inputs)).outs
        except Refused as refusal:
            raise ApplyFailed(str(refusal)) from None

    def _delete_the_rest(self, run):
        doomed = sorted(self.state.keys() - run.seen.keys(), key=lambda key: (DELETION_ORDER.index(key[0]), key[1]))
        run.changed += doomed
        for key in [] if run.preview else doomed:
            resource = self.state[key]
            self.acting = (self.name, key[1])
            try:
                if not resource.retained and resource.goes_with not in doomed:
                    PROVIDERS[key[0]](run.session).delete("id", resource.outputs)
            except Refused as refusal:
                raise ApplyFailed(str(refusal)) from None
            del self.state[key]

    @staticmethod
    def _claim_in(key, props):
        return stored.load(PROVIDERS[key[0]].claim_type, props[keys.PLAN], "the state")


def _props(inputs, kubeconfig):
    given = {key: json.dumps(value) for key, value in inputs.items() if value is not None}
    return {keys.GIVEN: given} | ({keys.KUBECONFIG: kubeconfig} if kubeconfig else {})
