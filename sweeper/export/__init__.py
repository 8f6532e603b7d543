"""A sweep's winner as specs and as an MLflow model."""
