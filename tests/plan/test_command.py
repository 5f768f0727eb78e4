"""Only a command that is known to be harmless in every part is evidence for a wipe."""

import shlex

import pytest

from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.ownership import intent
from pulumi_spur_provider.plan.syntax import command

URN = "urn:pulumi:dev::platform::spur:index:{}::name"
POOL_URN, CLUSTER_URN = URN.format("NodePool"), URN.format("ScopedK0sCluster")


def parse(line):
    """Variables may come first, as in a shell."""
    words = shlex.split(line)
    start = words.index("pulumi")
    return command.parse(words[start + 1 :], dict(word.split("=", 1) for word in words[:start]))


@pytest.mark.parametrize(
    ("line", "verb"),
    [
        ("pulumi up", "up"),
        ("pulumi update -yf -sdev -p 4 -r", "up"),
        ("pulumi -C infra --non-interactive --color never up --refresh=false", "up"),
        ("pulumi up -m --exclude", "up"),
        ("pulumi up --message destroy -c exclude=all", "up"),
        ("pulumi --stack up destroy", "destroy"),
        ("pulumi up --client=127.0.0.1:1 --exec-kind auto.inline --exec-agent x --event-log /tmp/log", "up"),
        ("pulumi up --continue-on-error=false", "up"),
        ("PULUMI_OPTION_CONTINUE_ON_ERROR=true pulumi up --continue-on-error=false", "up"),
        ("PULUMI_OPTION_CONTINUE_ON_ERROR=0 PULUMI_OPTION_EXCLUDE= PULUMI_OPTION_YES=1 pulumi up", "up"),
        ("pulumi down", "destroy"),
        ("pulumi dn --remove", "destroy"),
        ("pulumi pre --save-plan plan.json", "preview"),
    ],
)
def test_a_harmless_command(line, verb):
    assert (parse(line).verb, parse(line).doubt) == (verb, None)


@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ("pulumi up --continue-on-error", "--continue-on-error"),
        ("pulumi up --continue-on-error=1", "--continue-on-error"),
        ("pulumi up --continue-on-error=T", "--continue-on-error"),
        ("PULUMI_OPTION_CONTINUE_ON_ERROR=true pulumi up", "PULUMI_OPTION_CONTINUE_ON_ERROR"),
        ("PULUMI_CONTINUE_ON_ERROR=1 pulumi up", "PULUMI_CONTINUE_ON_ERROR"),
        ("pulumi destroy --exclude urn", "--exclude"),
        ("pulumi destroy --exclude=0", "--exclude"),
        ("pulumi destroy -yx urn", "-x"),
        ("PULUMI_OPTION_EXCLUDE=a,b pulumi destroy", "PULUMI_OPTION_EXCLUDE"),
        ("pulumi destroy --exclude-protected", "--exclude-protected"),
        ("pulumi up --of-a-later-release=hunter2", "--of-a-later-release"),
        ("PULUMI_OPTION_OF_A_LATER_RELEASE=hunter2 pulumi up", "PULUMI_OPTION_OF_A_LATER_RELEASE"),
        ("pulumi up -Z", "-Z"),
        ("pulumi watch", "plain `up`"),
        ("pulumi up a-template", "plain `up`"),
        ("pulumi", "plain `up`"),
    ],
)
def test_a_doubtful_command_names_its_culprit_and_no_value(line, culprit):
    doubt = parse(line).doubt
    assert culprit in doubt.cause
    assert "hunter2" not in str(doubt)


@pytest.mark.parametrize(
    "line",
    ["pulumi up -t a --target=b", "pulumi up -ta --target-replace b", "PULUMI_OPTION_TARGET=a,b pulumi up"],
)
def test_targets(line):
    assert parse(line).targets == ("a", "b")


@pytest.mark.parametrize(
    ("target", "matches"), [(POOL_URN, True), ("**NodePool::*", True), ("*::name", False), ("**::nam.", False)]
)
def test_wildcards_are_pulumis(target, matches):
    assert parse(f"pulumi up -t '{target}'").names(POOL_URN) == matches


POOL = PoolClaim(spec={"name": "p"}, resource="name", stack="prod", home="cluster")
CLUSTER = ClusterClaim(spec={}, resource="main", stack="prod")


def late(claim):
    return claim.model_copy(update={"late": True})


@pytest.mark.parametrize(
    ("line", "claim", "is_asked_for"),
    [
        ("pulumi up", POOL, True),
        ("pulumi up", CLUSTER, True),
        ("pulumi up", late(POOL), False),
        ("pulumi up", late(CLUSTER), False),
        ("pulumi destroy", late(POOL), True),
        ("pulumi destroy", late(CLUSTER), True),
        (f"pulumi up -t {POOL_URN} --target-dependents", POOL, False),
        (f"pulumi destroy -t {POOL_URN} --target-dependents", POOL, True),
        (f"pulumi destroy -t {POOL_URN}2 --target-dependents", POOL, False),
        (f"pulumi destroy -t {CLUSTER_URN} --target-dependents", POOL, False),
        (f"pulumi destroy -t {CLUSTER_URN} --target-dependents", CLUSTER, False),
        ("pulumi destroy --exclude other", POOL, False),
        ("pulumi destroy --exclude other", CLUSTER, False),
    ],
)
def test_a_deletion_is_asked_for_by_the_command_or_else_by_naming_every_machine(line, claim, is_asked_for):
    def judged(*allowed):
        read = command.Command(**vars(parse(line)) | {"allowed_wipes": frozenset(allowed)})
        return intent.of_a_deletion(claim, ["w1", "w2"], read)

    if is_asked_for:
        assert judged() == intent.Asked("a deletion")
    else:
        assert "SPUR_ALLOW_WIPE='w[1-2]'" in judged("w1").fix
        assert judged("w1", "w2") == intent.Asked("a person")


@pytest.mark.parametrize(
    ("target", "is_named"),
    [
        ("urn:pulumi:dev::site::spur:index:NodePool::gpus", True),
        ("urn:pulumi:dev::site::my:index:Team$spur:index:NodePool::gpus", True),
        ("**::gpus", True),
        ("**NodePool::gpus", True),
        ("**gpus*", True),
        ("**NodePool::gpu*", False),
        ("**my:index:Team$**", False),
        ("urn:pulumi:dev::site::my:index:Team::gpus", False),
        ("urn:pulumi:dev::site::spur:index:NodePool::gpus2", False),
        ("**::other", False),
    ],
)
def test_a_target_names_a_pool_whatever_its_parents(target, is_named):
    assert command.parse(["destroy", "--target", target], {}).spells_out("spur:index:NodePool", "gpus") == is_named
