"""Which nodes a selection matches, and which of them to choose."""
