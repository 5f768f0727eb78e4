"""Spur's hostlists, such as `gpu[01-04,07],login`."""

from pulumi_spur_provider.plan.syntax.hostlist import HostlistError, expand, fold

__all__ = ["HostlistError", "expand", "fold"]
