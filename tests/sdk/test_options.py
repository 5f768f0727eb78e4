"""Which of Pulumi's options are honoured, and which are refused. tests/engine has those that need the engine."""

import pulumi
import pytest
from pulumi.runtime.proto.resource_pb2 import TransformRequest, TransformResponse

import pulumi_spur as spur
from pulumi_spur import _hooks, _targets, _urns
from pulumi_spur._options import inputs_of
from pulumi_spur._transforms import EngineTransforms
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax import command
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX
from support.monitor import Monitor

POOL = "urn:pulumi:s::p::spur:index:NodePool::gpus"
KINDS = {"claim": "PoolClaim", "membership": "PoolMembership", "removal": "Removal"}
CHILDREN = {part: _urns.of_child(POOL, TYPE_PREFIX + kind, f"gpus-{part}") for part, kind in KINDS.items()}


def cluster(**options):
    return spur.ScopedK0sCluster("c", nodes="svc[1-2]", opts=pulumi.ResourceOptions(**options))


def pool(**options):
    return spur.NodePool("gpus", cluster=cluster(), partition="gpu", size=2, opts=pulumi.ResourceOptions(**options))


def reference(**options):
    return spur.ScopedK0sCluster.get("c", opts=pulumi.ResourceOptions(**options))


def changing(type_, props=None, **options):
    """A transformation of the old kind, for the resources whose type ends so."""

    def transformation(args):
        if not args.type_.endswith(type_):
            return None
        merged = pulumi.ResourceOptions.merge(args.opts, pulumi.ResourceOptions(**options))
        return pulumi.ResourceTransformationResult({**args.props, **(props or {})}, merged)

    return transformation


def test_an_ignored_input_is_unknown_to_the_other_resources_even_if_it_is_not_given():
    monitor = Monitor().run(lambda: pool(ignore_changes=["size", "nodeType", '["pack_by"]', "tags", "tags.team"]))
    assert monitor.program("c-claim").of_kind("pool")[0].unknown == {"size", "node_type", "pack_by"}


@pytest.mark.parametrize(
    ("declare", "path", "fix"),
    [
        (pool, "*", "Name each input"),
        (pool, "labels.team", 'Give "labels"'),
        (pool, 'labels["a.b"]', 'Give "labels"'),
        (pool, "copyLabels[0]", 'Give "copy_labels"'),
        (pool, "name", "Leave it out"),
        (pool, "kubeconfig", "Leave it out"),
        (cluster, "adopt", "Leave it out"),
        (cluster, "manageKubernetes", "Leave it out"),
        (reference, "zone_label", "Leave it out"),
    ],
)
def test_what_cannot_be_ignored_is_refused(declare, path, fix):
    with pytest.raises(pulumi.RunError, match=fix):
        Monitor().run(lambda: declare(ignore_changes=[path]))


@pytest.mark.parametrize(
    ("declare", "transformation"),
    [
        (pool, changing("NodePool", {"removal": {"max_nodes": 0}})),
        (pool, changing("PoolClaim", {"busyNodes": "wait"})),
        (pool, changing("PoolClaim", {"kubeconfig": "other"})),
        (pool, changing("NodePool", ignore_changes=["size"])),
        (pool, changing("PoolClaim", ignore_changes=["*"])),
        (pool, lambda args: args.props.update(size=3)),
        (cluster, changing("ScopedK0sCluster", {"reset_on_delete": False})),
        (cluster, changing("ClusterClaim", ignore_changes=["nodes[0]"])),
    ],
)
def test_a_transformation_of_an_input_is_refused(declare, transformation):
    with pytest.raises(pulumi.RunError, match="Give it in the call"):
        Monitor().run(lambda: declare(transformations=[transformation]))


def test_options_that_are_put_on_everything_do_not_reach_the_removal():
    options = {"protect": True, "retain_on_delete": True, "delete_before_replace": True}
    everything = changing("", {"tags": {"a": "b"}}, ignore_changes=["tags"], replace_on_changes=["*"], **options)
    sent = Monitor().run(lambda: pool(transformations=[everything])).requests
    claim, removal = sent["gpus-claim"], sent["gpus-removal"]
    assert claim.protect
    assert (removal.HasField("protect"), removal.HasField("retainOnDelete")) == (True, True), "else it inherits them"
    assert not any((removal.protect, removal.retainOnDelete, removal.deleteBeforeReplace))
    assert not any((removal.ignoreChanges, removal.replaceOnChanges))


@pytest.mark.parametrize(
    ("options", "retained", "deleted_with"),
    [
        (dict, False, False),
        (lambda: {"retain_on_delete": True}, True, False),
        (lambda: {"transformations": [changing("NodePool", retain_on_delete=True)]}, True, False),
        (lambda: {"transformations": [changing("PoolClaim", retain_on_delete=True)]}, True, False),
        (lambda: {"deleted_with": pulumi.ComponentResource("test:index:Team", "team")}, False, True),
    ],
)
def test_a_claim_is_told_what_keeps_it_from_being_deleted(options, retained, deleted_with):
    sent = dict(Monitor().run(lambda: pool(**options())).requests["gpus-claim"].object)
    assert (sent[keys.RETAINED], sent.get(keys.DELETED_WITH, False)) == (retained, deleted_with)


@pytest.fixture
def transform():
    """Returns what the engine gets back from a transform that gives a pool, or a part of it, these things."""
    transforms = EngineTransforms()
    transforms.inputs["spur:index:NodePool", "gpus"] = inputs_of("pool", spur.NodePool.__init__)

    def transform(part, props=None, had=None, **options):
        urn = CHILDREN.get(part, POOL)
        parent = POOL if part else "urn:pulumi:s::p::pulumi:pulumi:Stack::p-s"
        request = TransformRequest(type=_urns.type_of(urn), name=_urns.name_of(urn), parent=parent)
        request.properties.update(had or {})
        response = TransformResponse(options=options)
        response.properties.update(props or {})
        transforms.review(request, response)
        return response

    return transform


@pytest.mark.parametrize("part", ["", "claim"])
@pytest.mark.parametrize(
    "change",
    [
        {"props": {"removal": {"max_nodes": 0}}},
        {"props": {"kubeconfig": "other"}, "had": {"kubeconfig": {"value": "ours"}}},
        {"ignore_changes": ["size"]},
    ],
)
def test_a_transform_of_an_input_is_refused(transform, part, change):
    with pytest.raises(pulumi.RunError, match=r'pool "gpus": .* Give it in the call'):
        transform(part, **change)


def test_a_transform_leaves_a_claim_its_properties_and_its_pools_deleted_with(transform):
    team = "urn:pulumi:s::p::test:index:Team::team"
    transform("", deleted_with=team)
    had = {keys.GIVEN: {"size": "2"}, "kubeconfig": {"value": {"value": "ours"}}}
    claim = transform("claim", {"tags": "a", "kubeconfig": {"value": "ours"}}, had, retain_on_delete=True)
    assert set(claim.properties) == {*had, keys.RETAINED, keys.DELETED_WITH}
    assert (claim.properties[keys.RETAINED], claim.properties[keys.DELETED_WITH]) == (True, True)
    assert claim.options.deleted_with == team


def test_a_transforms_options_do_not_reach_the_removal(transform):
    switches = dict.fromkeys(("protect", "retain_on_delete", "delete_before_replace"), True)
    removal = transform("removal", ignore_changes=["*"], replace_on_changes=["*"], replace_with=[POOL], **switches)
    assert removal.options == TransformResponse(options={"protect": False, "retain_on_delete": False}).options


def test_an_sdk_whose_transforms_cannot_be_seen_is_refused(monkeypatch):
    monkeypatch.delattr(pulumi.runtime._callbacks._CallbackServicer, "_servicers")
    with pytest.raises(pulumi.RunError, match="cannot see what transformations do"):
        _hooks.review_transforms(object(), print)


@pytest.mark.parametrize(
    ("flags", "left_out"),
    [
        (f"--target {POOL}", "its claim, membership, removal"),
        (f"--target-replace {POOL}", "its claim, membership, removal"),
        ("--target **-claim --target **-membership", "its removal"),
        ("--target **-claim --target-dependents", "its removal"),
        ("--target **-removal", "its claim, membership"),
        (f"--target {POOL} --target-dependents", None),
        ("--target **gpus*", None),
        (f"--target **${TYPE_PREFIX}*::**", None),
        ("--target-replace **-claim", None),
        ("--replace **-membership", None),
        ("--target **::other", None),
    ],
)
def test_targets_name_all_of_a_pool_or_none_of_it(flags, left_out):
    urns = _targets.Urns('pool "gpus"', POOL, CHILDREN)
    refusal = _targets.refusal_of_a_part(urns, command.parse(["up", *flags.split()], {}))
    assert f"leaves out {left_out}, so" in str(refusal) if left_out else refusal is None
