"""Hostlists, quantities, labels and the wording of messages."""
