"""Talking to Pulumi's engine."""
