"""Spur clusters, pools and placement as Pulumi resources."""
