"""What an admin runs: Spur's commands, and a real controller."""
