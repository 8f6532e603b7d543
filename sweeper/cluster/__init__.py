"""Sweeps as Ray jobs: `client` runs where the user is, and `head` on the cluster's head node."""
