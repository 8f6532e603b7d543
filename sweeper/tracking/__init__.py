"""The mirror of each sweep in MLflow."""
