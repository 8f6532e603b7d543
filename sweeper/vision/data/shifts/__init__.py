"""The sets that trained models are scored on."""
