"""The driver: starting, resuming, stopping and showing progress."""
