"""The data sets that models are trained on."""
