"""The mathematics of capsules, and the layers that models are built from."""
