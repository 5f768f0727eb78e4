"""Pulumi's options mean what they say, or are refused. tests/sdk has the cases that need no engine."""

import re
import shlex

from support import kube, reconcile
from support.engine import said, wiped

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")\n'
OLD_KIND = "pulumi.runtime.register_stack_transformation(lambda args: pulumi.ResourceTransformationResult({}))\n"
ENGINES_KIND = "pulumi.runtime.register_resource_transform(lambda args: pulumi.ResourceTransformResult({}))\n"
TAGS = '{**args.props, "tags": {"team": "ml"}}, args.opts'
NO_REMOVALS = '{**args.props, "removal": {"max_nodes": 0}} if "Pool" in args.type_ else args.props, args.opts'
LATE_POOL = 'cluster.hostlist.apply(lambda _: spur.NodePool("late", cluster=cluster, nodes="gpu03") and None)\n'


def pool(name, inputs, options=""):
    return f'{name} = spur.NodePool("{name}", cluster=cluster, {inputs}, opts=pulumi.ResourceOptions({options}))\n'


def training(size, options=""):
    return CLUSTER + pool("training", f'nodes="gpu[01-03]", size={size}', options)


def with_options(options):
    return f"args.props, pulumi.ResourceOptions.merge(args.opts, pulumi.ResourceOptions({options}))"


def test_ignore_changes_transformations_and_targets(running, engine):
    site = running()
    stack = engine(site)
    tags, ignored = OLD_KIND.format(TAGS) + ENGINES_KIND.format(TAGS), 'ignore_changes=["size"]'
    stack.program(tags, training(3, ignored)).up()
    assert len(stack.states("training")) == 3, "at creation the given value counts"

    stack.program(tags, training(1, ignored)).up("--expect-no-changes")
    assert reconcile.run(stack).endswith(" nothing is due.\n")
    stack.up("--target-replace", stack.urn("training-claim"))
    assert len(stack.states("training")) == 3, "a replacement's check gets no state, and goes by the record"

    for kind in (OLD_KIND, ENGINES_KIND):
        output = stack.program(kind.format(NO_REMOVALS), training(1)).fails("preview")
        assert 'pool "training": a transformation sets removal' in output
        assert "Give it in the call" in output

    output = stack.program(training(2)).fails("up", "--target", stack.urn("training"))
    targets = shlex.split(re.search("Target all of it: (.*)", output)[1])
    assert 'pool "late" is declared in an `apply`' in stack.program(training(2), LATE_POOL).fails("up", *targets)
    assert wiped(site) == set()

    on_everything = with_options('protect=True, delete_before_replace=True, ignore_changes=["gives_back"]')
    stack.program(ENGINES_KIND.format(on_everything), training(2)).up(*targets)
    assert wiped(site) == {"gpu03"}
    stack.program(training(2), LATE_POOL).up(*targets)  # with no wipe due, a pool that is not seen is no danger


RETAINED = """
    def retain(args):
        if args.name == "transformed":
            args.opts.retain_on_delete = True
            return pulumi.ResourceTransformResult(args.props, args.opts)

    pulumi.runtime.register_resource_transform(retain)
    team = pulumi.ComponentResource("test:index:Team", "team", None, pulumi.ResourceOptions(retain_on_delete=True))
    inner = pulumi.ComponentResource("test:index:Team", "inner", None, pulumi.ResourceOptions(parent=team))
"""


def test_a_destroy_is_refused_for_a_retained_pool_and_not_for_deleted_with(running, engine):
    def pools(direct):
        return (
            pool("direct", 'nodes="gpu01"', direct)
            + pool("inherited", 'nodes="gpu02"', "parent=inner")
            + pool("transformed", 'nodes="gpu03"')
            + pool("along", 'nodes="gpu04"', "deleted_with=cluster")
        )

    site = running()
    stack = engine(site).program(RETAINED, CLUSTER, pools("retain_on_delete=True"))
    stack.up()
    output = stack.fails("destroy")
    assert set(re.findall(r'pool "(\w+)" \(gpu', output)) == {"direct", "inherited", "transformed"}
    assert wiped(site) == set()

    stack.program(RETAINED.replace("True", "False"), CLUSTER, pools("")).up()
    stack.destroy()
    assert wiped(site) == {"svc1", "svc2", "gpu01", "gpu02", "gpu03", "gpu04"}


def test_the_pools_of_a_cluster_that_its_parent_retains_give_their_nodes_back(running, engine):
    site = running()
    retained = CLUSTER.replace(")", ", opts=pulumi.ResourceOptions(parent=inner))")
    stack = engine(site).program(
        RETAINED.replace("pulumi.runtime.register", "# "), retained, pool("p", 'nodes="gpu01"')
    )
    stack.up()
    assert "Target all of it" in stack.fails("up", "--target", stack.urn("p")), "while the engine calls transforms"
    stack.destroy()
    assert (wiped(site), site.operator.members()) == ({"gpu01"}, {"svc1", "svc2"})


INVOKE = 'pulumi.runtime.invoke("pulumi:pulumi:getResource", {"urn": pulumi.runtime.get_root_resource().urn})\n'
AFTER_AN_AWAIT = """
    import asyncio

    async def main():
        cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
        spur.NodePool("training", cluster=cluster, nodes="gpu[01-02]")
        await asyncio.sleep(0.2)
        spur.NodePool("spare", cluster=cluster, nodes="gpu[03-04]")

    pulumi.run(main)
"""


def test_an_invoke_or_an_await_in_the_body_changes_no_preview(running, engine):
    site = running()
    stack = engine(site).program(training(3), pool("spare", 'nodes="gpu04"'))
    stack.up()

    assert "training: - gpu03 (to pool spare, not wiped)" in stack.program(AFTER_AN_AWAIT).preview()

    kube.pod(site, "web-0", "gpu04", nodeSelector={"pulumi-spur/pool": "spare"})
    assert "gpu04" in said(stack.program(training(3), INVOKE).preview(), "pods-pending")
    kube.volume(site, "data-0", "gpu04")
    assert re.search('deleted pool "spare".*gpu04', said(stack.fails("preview"), "local-volume"))
