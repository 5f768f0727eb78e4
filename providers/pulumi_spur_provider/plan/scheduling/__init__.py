"""What Kubernetes can schedule once an update is applied. Evictions, placements and pinnings all go by this."""
