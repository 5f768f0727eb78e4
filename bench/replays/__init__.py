"""Public traces, replayed through the real planner."""
