"""The order in which `make test` hands its tests to the workers, so that no core is idle and little is set up twice."""

from collections import defaultdict

import pytest

_CONTROL_PLANE = "control_plane"
# These never wait, and their files are short. So they come last, and the workers end together.
_PURE = ("plan", "wording", "formats")


def arrange(items):
    """Put the tests in groups, each for one worker, and sort the groups into the order in which they are to start.

    A group is a file. But the tests that need a whole control plane are one group, so that only one worker starts it.
    Each directory is spread over the whole run, or at one time all workers would be waiting for the engine's polls.
    """
    directories = defaultdict(lambda: defaultdict(list))
    for item in items:
        file = item.nodeid.partition("::")[0]
        directory, group = (_CONTROL_PLANE,) * 2 if _CONTROL_PLANE in item.fixturenames else (file.split("/")[1], file)
        item.add_marker(pytest.mark.xdist_group(group))
        directories[directory][group].append(item)
    starts = {
        item: (directory in _PURE, number / len(groups), directory)
        for directory, groups in directories.items()
        for number, group in enumerate(groups.values())
        for item in group
    }
    items.sort(key=starts.get)
