"""The plans of clusters and pools."""
