"""Simulated machines, with their agents and their k0s."""
