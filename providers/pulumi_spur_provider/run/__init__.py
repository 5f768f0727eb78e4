"""What one run of the engine observes and shares."""
