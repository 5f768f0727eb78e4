"""What is observed, and what is stored."""
