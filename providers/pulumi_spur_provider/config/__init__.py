"""Users' settings and files."""
