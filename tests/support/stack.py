"""Calls the real providers in the order that Pulumi's engine does, in this process and in milliseconds.

What only the engine can show is tested with the engine, in tests/engine.
"""

import json
from collections.abc import Callable, Collection
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import product

import pytest

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.engine.lifetime import Lifetime
from pulumi_spur_provider.engine.log import Log
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.syntax import command
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.resources import claims, membership, removal
from pulumi_spur_provider.resources.base import Refused
from pulumi_spur_provider.resources.kubeconfig import KubeconfigProvider
from pulumi_spur_provider.run.session import Clock, Session

from .codes import Said

PROVIDERS = {
    "cluster": claims.ClusterClaimProvider,
    "reference": claims.ClusterReferenceProvider,
    "pool": claims.PoolClaimProvider,
    "cluster-membership": membership.ClusterMembershipProvider,
    "pool-membership": membership.PoolMembershipProvider,
    "cluster-removal": removal.RemovalProvider,
    "pool-removal": removal.RemovalProvider,
}
DELETION_ORDER = [
    *("pool-membership", "pool", "cluster-membership"),
    *("cluster-removal", "pool-removal", "cluster", "reference"),
]


class PlanRefused(Said, Exception):
    """By `check` or `diff`, and so in a preview."""

    def __init__(self, text, report=None):
        super().__init__(text)
        self.report = report or Report()


@contextmanager
def refused(code, nodes=None):
    """Expect a preview to be refused with this code and, if a hostlist is given, for just those nodes."""
    with pytest.raises(PlanRefused) as caught:
        yield caught
    assert code in caught.value.errors, caught.value
    assert nodes in (None, caught.value.errors[code]), caught.value


class ApplyFailed(Exception):
    pass


class Lines(Log):
    def __init__(self):
        self.lines, self.urns = [], []

    def write(self, kind, text, urn=""):
        self.lines.append(text)
        self.urns.append(urn)

    def under(self, words):
        """Return the resources that have a line with these words. The stack is ""."""
        return {urn for line, urn in zip(self.lines, self.urns, strict=True) if words in line}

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
class Run(Said):
    session: Session
    preview: bool
    changed: list = field(default_factory=list)
    targets: Callable[[tuple], bool] = lambda key: True
    replaces: Collection[tuple] = ()
    seen: dict = field(default_factory=dict)
    cut_short: Collection[str] = ()
    goes_on: bool = False
    failures: list = field(default_factory=list)
    report: Report = field(default_factory=Report)  # what all its checks found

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
        self.pending_deletes = []  # the old halves of replacements, which outlast an update that fails
        self.acting = None
        self.on_claim = lambda key, before, after: None
        self.before_delete = lambda: None

    def claim(self, name):
        kind = "pool" if ("pool", name) in self.state else "cluster"
        return self._claim_in((kind, name), self.state[kind, name].outputs)

    def members(self, name):
        return {node: member.state for node, member in self.claim(name).shown.items()}

    def preview(self, **flags):
        return self._run("preview", self._program, **flags)

    def up(self, preview=True, **flags):
        """`targets` says of a key whether --target names it, and `replaces` has the keys of --replace.

        `arguments` are more of the engine's, or None if its command cannot be read. `cut_short` has the names of the
        pools that a failure keeps the program from declaring. With `goes_on`, a pool's membership may fail and the
        update still reaches its deletions, as with --continue-on-error.
        """
        if preview:
            self.preview(**flags)
        return self._run("up", self._program, **flags)

    def destroy(self, stored_kubeconfig=None, **flags):
        """The kubeconfig's own resource, which goes first, is in the state only if it is given here."""

        def delete_kubeconfig(run):
            if stored_kubeconfig:
                token = self.state["cluster", self.cluster_name].outputs[keys.TOKEN]
                props = {"cluster": token, keys.KUBECONFIG: stored_kubeconfig, keys.OWNER: self.cluster_name}
                props["from_program"] = "kubeconfig" in self.cluster
                try:
                    KubeconfigProvider(run.session).delete("id", props)
                except Refused as refusal:
                    raise ApplyFailed(str(refusal)) from None

        return self._run("destroy", delete_kubeconfig, **flags)

    def up_with_an_empty_program(self):
        return self._run("up", lambda run: None)

    def cancel(self):
        """Ctrl-C, during a run."""
        self.last.session.lifetime.cancelled.set()

    def _run(self, verb, program, arguments=(), **flags):
        environment = {key: value for key, value in self.sandbox.environment.items() if key != "KUBECONFIG"}
        named = [key[1] for key in self.state if key[0] == "pool" and "targets" in flags and flags["targets"](key)]
        targeted = [f"--target=**::{name}" for name in ("other", *named)] if "targets" in flags else []
        read = command.UNREAD if arguments is None else command.parse([verb, *targeted, *arguments], environment)
        options = {"config_keys": self.config, "lifetime": Lifetime(), "read_command": lambda: read}
        with closing(Session(self.config.get, environment, Lines(), Ticks(self.sandbox), **options)) as session:
            run = self.last = Run(session, verb == "preview", **flags)
            program(run)
            self._delete_the_rest(run)
        if run.failures:
            raise run.failures[0]
        return run

    def _declarations(self, reached, cut_short):
        kind = "reference" if self.cluster is None else "cluster"
        yield {"kind": kind, "resource": self.cluster_name, "inputs": _given(self.cluster or {}), "aliases": []}
        for name, given in self.pools.items():
            inputs = _given({"name": name} | given) | dict.fromkeys(given.get("unknown", ()))
            inputs |= dict.fromkeys(given.get("ignored", ()))
            options = {
                "aliases": given.get("aliases", []),
                "late": given.get("late", False),
            }
            if name in cut_short or (given.get("late") and name not in reached):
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
        if owned:
            self._register(run, ("cluster-removal", self.cluster_name), {keys.TOKEN: _known(cluster.get(keys.TOKEN))})
        earlier = []
        for name, given in self.pools.items():
            if name in run.cut_short:
                continue
            if given.get("late"):  # what it waits for is slower than any membership
                self._register_memberships(run, memberships)
            inputs, kept = {"name": name} | given, given.get("retained", False)
            for alias, kind in product(given.get("aliases", ()), ("pool", "pool-membership", "pool-removal")):
                if (kind, alias) in self.state:
                    self.state[kind, name] = self.state.pop((kind, alias))
            own_access = inputs.get("kubeconfig", access)
            links = {keys.CLUSTER: cluster.get(keys.PLAN), keys.HOME: cluster.get(keys.TOKEN), keys.POOLS: earlier[:]}
            links[keys.RETAINED] = kept
            along = key if owned and not retained else None
            pool = self._register(
                run, ("pool", name), _props(inputs, own_access) | links, goes_with=along, retained=kept
            )
            self._register(run, ("pool-removal", name), {keys.TOKEN: _known(pool.get(keys.TOKEN))})
            earlier.append(pool.get(keys.PLAN))
            memberships.append((("pool", name), inputs, pool, own_access, kept))
        self._register_memberships(run, memberships)

    def _register_memberships(self, run, memberships):
        while memberships:
            (kind, name), inputs, claim, kubeconfig, kept = memberships.pop(0)
            props = _props(inputs, kubeconfig)
            if claim:
                props |= {keys.PLAN: claim[keys.PLAN], keys.TOKEN: claim[keys.TOKEN]}
                props |= {keys.REVISION: json.loads(claim[keys.OUTPUTS])[keys.REVISION]}
            key = (f"{kind}-membership", name)
            try:
                self._register(run, key, props, retained=kept)
            except ApplyFailed as failure:
                if not (run.goes_on and kind == "pool"):
                    raise
                run.failures.append(failure)
                run.seen[key] = {}

    def _register(self, run, key, props, **options):
        provider, old = PROVIDERS[key[0]](run.session), self.state.get(key)
        if not run.targets(key):
            return run.seen.setdefault(key, old.outputs) if old else {}
        replaced = old if key in run.replaces else None
        old = None if replaced else old
        context = {
            "resource": self.pools.get(key[1], {}).get("resource", key[1]),
            "stack": self.name,
            "preview": run.preview,
            "ignored": (self.pools.get(key[1]) or self.cluster or {}).get("ignored", []),
        }
        program = {
            "declarations": list(self._declarations({key[1], *(name for _, name in run.seen)}, run.cut_short)),
            "complete": True,
        }
        plumbing = {keys.CONTEXT: json.dumps(context), keys.PROGRAM: json.dumps(program), keys.URN: key[1]}
        self.acting = (self.name, key[1])
        provider.conclude = _noting_reports(provider.conclude, run.report)
        checked = provider.check(old.inputs if old else {}, props | plumbing)
        if checked.failures:
            raise PlanRefused("\n".join(failure.reason for failure in checked.failures), run.report)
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
            if replaced or (old and diff.replaces and not diff.delete_before_replace):
                self.pending_deletes.append((key, replaced or old))
            self.state[key] = Resource(inputs, outputs, **options)
            if key[0] in ("cluster", "pool"):
                self.on_claim(key, old and self._claim_in(key, old.inputs), self._claim_in(key, inputs))
        return outputs

    def _change(self, key, provider, old, inputs, diff):
        try:
            if old and diff.replaces:
                if diff.delete_before_replace:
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
        doomed = [
            *(each for each in self.pending_deletes if run.targets(each[0])),
            *((key, self.state[key]) for key in absent),
        ]
        doomed.sort(key=lambda entry: (DELETION_ORDER.index(entry[0][0]), entry[0][1]))
        for key, resource in [] if run.preview else doomed:
            self.before_delete()
            self.acting = (self.name, key[1])
            try:
                if not resource.retained and resource.goes_with not in absent:
                    PROVIDERS[key[0]](run.session).delete("id", resource.outputs)
            except Refused as refusal:
                raise ApplyFailed(str(refusal)) from None
            if self.state.get(key) is resource:
                del self.state[key]
            else:
                self.pending_deletes = [each for each in self.pending_deletes if each[1] is not resource]

    @staticmethod
    def _claim_in(key, props):
        return stored.load(PROVIDERS[key[0]].claim_type, props[keys.PLAN], "the state")


def _noting_reports(conclude, whole):
    def noting(subject, report, *rest):
        whole.include(report)
        return conclude(subject, report, *rest)

    return noting


def _known(token):
    return token if isinstance(token, str) else None


def _given(inputs):
    options = ("kubeconfig", "aliases", "retained", "unknown", "ignored", "late", "resource")
    return {key: json.dumps(value) for key, value in inputs.items() if value is not None and key not in options}


def _props(inputs, kubeconfig):
    return {keys.GIVEN: _given(inputs)} | ({keys.KUBECONFIG: kubeconfig} if kubeconfig else {})
