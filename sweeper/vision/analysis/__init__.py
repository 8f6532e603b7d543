"""What the stored predictions and probes of image classifiers show."""
