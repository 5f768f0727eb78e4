"""The client of Spur's controller."""
