"""Kubernetes' Nodes: what they carry, and what stands in the way of removing one."""
