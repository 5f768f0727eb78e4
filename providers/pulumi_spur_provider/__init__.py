"""The dynamic providers behind `pulumi_spur`, and their clients. Nothing here is public."""
