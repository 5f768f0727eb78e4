"""Tools for testing programs and components: real plans with no engine, and a site with no machines.

The `spur_sandbox` and `spur_project` fixtures are in the pytest plugin `pulumi_spur.pytest_plugin`.
"""

from ._mocks import Mocks

__all__ = ["Mocks"]
