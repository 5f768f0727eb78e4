"""What `pulumi-spur fleet` shows: who has each node, and what needs a person."""
