"""Which nodes each cluster and pool has. One chooser serves a pool's own plan, and what other plans foresee of it."""
