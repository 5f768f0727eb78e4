"""Users' inputs, in their clean form."""
