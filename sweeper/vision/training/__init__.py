"""Training, scoring or probing one config."""
