"""The dynamic providers: Pulumi's calls, turned into plans and convergence."""
