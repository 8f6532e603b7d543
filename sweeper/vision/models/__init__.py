"""The model families, a file each, and the user's own models."""
