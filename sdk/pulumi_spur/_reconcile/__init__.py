"""Applying what has fallen due, with nobody there."""
