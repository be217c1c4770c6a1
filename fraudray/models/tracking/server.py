"""Reaching the MLflow server that the environment names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fraudray.data.storage.redaction import without_secrets
from fraudray.errors import FraudrayError, RunError
from fraudray.extras import require_extras

TRACKING_URI = "MLFLOW_TRACKING_URI"  # `mlflow.set_tracking_uri` sets it too
# MLflow's own defaults report usage, print, and wait for minutes on a server that is down.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}
_SERVER_ERROR = 500


@contextmanager
def reaching_mlflow(purpose: str) -> Iterator[Any]:
    """A client. Whatever MLflow raises inside becomes an error that begins "Cannot `purpose`"."""
    if not os.environ.get(TRACKING_URI):
        raise FraudrayError(f"Cannot {purpose}: set {TRACKING_URI} to your MLflow server, such as http://mlflow:5000.")
    require_extras(["mlflow"], "MLflow")
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        yield MlflowClient()
    except FraudrayError:
        raise
    except Exception as error:  # each of its artifact stores has errors of its own
        is_refusal = isinstance(error, MlflowException) and error.get_http_status_code() < _SERVER_ERROR
        cause = without_secrets(" ".join(str(error).split()))[:400].rstrip(".")
        if is_refusal:
            raise FraudrayError(f"Cannot {purpose}: MLflow says {cause}.") from None
        raise RunError(f"Cannot {purpose}: MLflow failed, or {TRACKING_URI} is wrong. It says: {cause}.") from None


@contextmanager
def unless_there() -> Iterator[None]:
    """For making something that may exist already, or that another process is making too."""
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) != "RESOURCE_ALREADY_EXISTS":
            raise
