"""What pods will find, and where pinned pods and services go."""
