"""Acting on a running sandbox from a second terminal."""
