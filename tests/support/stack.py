"""Calls the real providers in the order that Pulumi's engine does, in this process and in milliseconds.

What only the engine can show is tested with the engine, in tests/engine.
"""

import json
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.engine.lifetime import Lifetime
from pulumi_spur_provider.engine.log import Log
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.resources import claims, membership
from pulumi_spur_provider.resources.base import Refused
from pulumi_spur_provider.resources.kubeconfig import KubeconfigProvider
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
    targets: Callable[[tuple], bool] = lambda key: True
    replaces: Collection[tuple] = ()
    seen: dict = field(default_factory=dict)
    replaced: list = field(default_factory=list)

    @property
    def text(self):
        return str(self.session.log)


class Stack:
    """`cluster` is a ScopedK0sCluster's inputs, or None for `get`. `pools` has each NodePool's by name.

    A pool's inputs may also have `aliases`, `retained`, `late` if it is declared in an `apply`, `resource` for a name
    that another shares, and `unknown`: the names of those that another resource feeds.
    A resource's key is its kind in `PROVIDERS` and its name.
    """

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

    def preview(self, **flags):
        return self._run(True, self._program, **flags)

    def up(self, preview=True, **flags):
        """`targets` says of a key whether --target names it, and `replaces` has the keys of --replace."""
        if preview:
            self.preview(**flags)
        return self._run(False, self._program, **flags)

    def destroy(self, stored_kubeconfig=None):
        """The kubeconfig's own resource, which goes first, is in the state only if it is given here."""

        def delete_kubeconfig(run):
            if stored_kubeconfig:
                token = self.state["cluster", self.cluster_name].outputs[keys.TOKEN]
                KubeconfigProvider(run.session).delete("id", {"cluster": token, keys.KUBECONFIG: stored_kubeconfig})

        return self._run(False, delete_kubeconfig)

    def cancel(self):
        """Ctrl-C, during a run."""
        self.last.session.lifetime.cancelled.set()

    def _run(self, preview, program, **flags):
        environment = {key: value for key, value in self.sandbox.environment.items() if key != "KUBECONFIG"}
        options = {"config_keys": self.config, "lifetime": Lifetime()}
        with closing(Session(self.config.get, environment, Lines(), Ticks(self.sandbox), **options)) as session:
            run = self.last = Run(session, preview, **flags)
            program(run)
            self._delete_the_rest(run)
        return run

    def _declarations(self, reached):
        kind = "reference" if self.cluster is None else "cluster"
        yield {"kind": kind, "resource": self.cluster_name, "inputs": _given(self.cluster or {}), "aliases": []}
        for name, given in self.pools.items():
            inputs = _given({"name": name} | given) | dict.fromkeys(given.get("unknown", ()))
            options = {
                "aliases": given.get("aliases", []),
                "retained": given.get("retained", False),
                "late": given.get("late", False),
            }
            if given.get("late") and name not in reached:
                continue
            yield {
                "kind": "pool",
                "resource": given.get("resource", name),
                "name": given.get("name", name),
                "inputs": inputs,
            } | options

    def _program(self, run):
        owned = self.cluster is not None
        key = ("cluster" if owned else "reference", self.cluster_name)
        inputs = self.cluster or {}
        access, retained = inputs.get("kubeconfig"), bool(inputs.get("adopt"))
        cluster = self._register(run, key, _props(inputs, access), retained=retained)
        memberships = [(key, inputs, cluster, access, retained)] if owned else []
        earlier = []
        for name, given in self.pools.items():
            inputs, kept = {"name": name} | given, given.get("retained", False)
            for alias, kind in product(given.get("aliases", ()), ("pool", "pool-membership")):
                if (kind, alias) in self.state:
                    self.state[kind, name] = self.state.pop((kind, alias))
            own_access = inputs.get("kubeconfig", access)
            links = {keys.CLUSTER: cluster.get(keys.PLAN), keys.HOME: cluster.get(keys.TOKEN), keys.POOLS: earlier[:]}
            along = key if owned and not retained else None
            pool = self._register(
                run, ("pool", name), _props(inputs, own_access) | links, goes_with=along, retained=kept
            )
            earlier.append(pool.get(keys.PLAN))
            memberships.append((("pool", name), inputs, pool, own_access, kept))
        for (kind, name), inputs, claim, kubeconfig, kept in memberships:
            props = _props(inputs, kubeconfig)
            if claim:
                props |= {keys.PLAN: claim[keys.PLAN], keys.TOKEN: claim[keys.TOKEN]}
                props |= {keys.REVISION: json.loads(claim[keys.OUTPUTS])[keys.REVISION]}
            self._register(run, (f"{kind}-membership", name), props, retained=kept)

    def _register(self, run, key, props, **options):
        provider, old = PROVIDERS[key[0]](run.session), self.state.get(key)
        if not run.targets(key):
            return run.seen.setdefault(key, old.outputs) if old else {}
        if old and key in run.replaces:
            run.replaced.append((key, old))
            old = None
        context = {
            "resource": self.pools.get(key[1], {}).get("resource", key[1]),
            "stack": self.name,
            "preview": run.preview,
        }
        program = {
            "declarations": list(self._declarations({key[1], *(name for _, name in run.seen)})),
            "complete": True,
        }
        plumbing = {keys.CONTEXT: json.dumps(context), keys.PROGRAM: json.dumps(program), keys.URN: key[1]}
        self.acting = (self.name, key[1])
        checked = provider.check(old.inputs if old else {}, props | plumbing)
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
        absent = [key for key in self.state.keys() - run.seen.keys() if run.targets(key)]
        run.changed += absent
        doomed = [*run.replaced, *((key, self.state[key]) for key in absent)]
        doomed.sort(key=lambda entry: (DELETION_ORDER.index(entry[0][0]), entry[0][1]))
        for key, resource in [] if run.preview else doomed:
            self.acting = (self.name, key[1])
            try:
                if not resource.retained and resource.goes_with not in absent:
                    PROVIDERS[key[0]](run.session).delete("id", resource.outputs)
            except Refused as refusal:
                raise ApplyFailed(str(refusal)) from None
            if key in absent:
                del self.state[key]

    @staticmethod
    def _claim_in(key, props):
        return stored.load(PROVIDERS[key[0]].claim_type, props[keys.PLAN], "the state")


def _given(inputs):
    options = ("kubeconfig", "aliases", "retained", "unknown", "late", "resource")
    return {key: json.dumps(value) for key, value in inputs.items() if value is not None and key not in options}


def _props(inputs, kubeconfig):
    return {keys.GIVEN: _given(inputs)} | ({keys.KUBECONFIG: kubeconfig} if kubeconfig else {})
