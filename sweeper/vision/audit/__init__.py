"""The audit's rules for image classifiers."""
