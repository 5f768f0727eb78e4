"""Pulumi's type tokens for our resources. Users' state holds them, so none may change."""

COMPONENT_PREFIX = "spur:index:"
TYPE_PREFIX = "pulumi-python:dynamic/spur:"  # of the components' children
