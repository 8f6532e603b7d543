"""Reading the user's own images."""
