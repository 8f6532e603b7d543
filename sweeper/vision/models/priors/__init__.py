"""Geometric priors, which stand in front of a model of any family."""
