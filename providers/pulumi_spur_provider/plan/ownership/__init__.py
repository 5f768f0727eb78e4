"""Whose a cluster or a node is, and who may have it next."""
