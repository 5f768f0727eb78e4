import pytest

from pulumi_spur._restart_order import state_of, turns

SETTLED = {"observedGeneration": 2, "currentRevision": "x", "updateRevision": "x", "replicas": 1, "updatedReplicas": 1}


@pytest.mark.parametrize(
    ("generation", "status", "state"),
    [
        (1, None, "down"),
        (2, SETTLED, "down"),
        (2, SETTLED | {"readyReplicas": 1}, "ready"),
        (3, SETTLED | {"readyReplicas": 1}, "rolling"),  # the controller has yet to see the change
        (2, SETTLED | {"updateRevision": "y"}, "rolling"),
        (2, SETTLED | {"updatedReplicas": 0}, "rolling"),  # changed back, with its pod stuck on what was undone
    ],
)
def test_states(generation, status, state):
    assert state_of({"metadata": {"generation": generation}, "status": status}) == state


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("missing missing missing", [[0, 1, 2]]),
        ("down missing down", [[0, 1, 2]]),  # a first creation that failed halfway
        ("ready ready ready", [[2], [1], [0]]),
        ("ready ready missing missing", [[2, 3], [1], [0]]),
        ("down ready ready", [[0], [2], [1]]),
        ("ready rolling ready", [[1], [2], [0]]),
        ("down rolling", [[1], [0]]),  # the failed change has cost the other its quorum
        ("rolling rolling", [[0, 1]]),
    ],
)
def test_turns(states, expected):
    assert turns(dict(enumerate(states.split()))) == expected
