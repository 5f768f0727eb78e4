"""The program that adopts a running cluster as it is, for `pulumi-spur generate`."""
