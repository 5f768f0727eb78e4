"""The manual's program for a stack whose default providers are disabled."""

import re
from pathlib import Path

from support import reconcile
from support.engine import wiped

PAGE = Path(__file__).parents[2] / "docs/how-to/default-providers.md"
(PROGRAM,) = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def test_a_stack_moves_to_an_explicit_provider_with_its_settings_and_can_still_give_nodes_back(running, engine):
    site = running()
    site.set_time("2027-03-01T09:00Z")
    stack = engine(site)
    stack.run("config", "set", "spur:controller", site.address)
    stack.run("config", "set", "--secret", "spur:token", site.token())
    # These cannot be parsed, so a run fails before it connects unless the stack's config reaches the provider.
    stack.environment |= {"SPUR_CONTROLLER_ADDR": "no://address", "SPUR_AUTH_TOKEN": "no token"}
    program = PROGRAM.replace("size=2", 'size=2, until="2027-03-02T09:00Z"')
    stack.program(program.replace(", opts=opts", "")).up()
    members = site.operator.members()

    stack.run("config", "set", "--path", "pulumi:disable-default-providers[0]", "*")
    assert "Default provider for 'pulumi-python' disabled" in stack.run("preview", check=False).output
    assert "[provider-lacks-settings]" in stack.program(program.replace(", settings)", ")")).fails("preview")

    stack.program(program).up()
    assert (wiped(site), site.operator.members()) == (set(), members)

    site.set_time("2027-03-02T10:00Z")
    reconcile.run(stack)
    assert wiped(site) == {"gpu01", "gpu02"}

    stack.destroy()
    assert not site.operator.members()
