"""The rulebook: everything that can keep a node, or a cluster, from being wiped."""
