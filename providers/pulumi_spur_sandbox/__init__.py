"""A Spur site on loopback."""
