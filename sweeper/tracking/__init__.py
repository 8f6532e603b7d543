"""The mirror of each sweep in MLflow."""

import os

# MLflow decides on telemetry as it is imported, which any module here may be the first to do.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
