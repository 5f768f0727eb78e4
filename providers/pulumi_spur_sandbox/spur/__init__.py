"""A Spur site's description, tokens and protocol."""
