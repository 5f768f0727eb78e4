"""What the sandbox takes from the machine that it runs on: processes, time and keys."""
