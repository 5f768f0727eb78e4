"""What the simulation has turned up, each as its shortest history."""

import pytest

from pulumi_spur_provider.converge import teardown
from pulumi_spur_provider.kubernetes import nodes
from support.stack import ApplyFailed, Stack

FLEET = {"nodes": {"s[1-2]": {}, "w[1-2]": {}}}


@pytest.mark.parametrize(
    ("destroy", "module", "last_step"), [(False, nodes, "note_reset"), (True, teardown.removal, "warn_of_data_left")]
)
def test_a_cancel_between_the_permit_and_the_wipe(stepped, monkeypatch, destroy, module, last_step):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w[1-2]"}})
    stack.up()
    real = getattr(module, last_step)
    stack.pools = {"p": {"nodes": "w1"}}
    with monkeypatch.context() as patch:
        patch.setattr(module, last_step, lambda *arguments: (real(*arguments), stack.cancel()))
        with pytest.raises(ApplyFailed, match="cancelled"):
            stack.destroy() if destroy else stack.up(preview=False)
    assert not {method for method, _ in site.calls} & {"ClusterRemoveNodes", "ClusterDown"}
