"""Making Spur and Kubernetes match a claim. Every step can be repeated, and reads the world afresh."""
