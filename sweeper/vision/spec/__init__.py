"""The parts of a spec that concern image classifiers."""
