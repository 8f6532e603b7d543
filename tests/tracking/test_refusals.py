"""Stores that will never take a sweep are refused, and are not waited for like an outage."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mlflow.store.artifact import s3_artifact_repo

from sweeper.errors import InputError
from sweeper.record.locations import sqlite_uri
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.sync import BackgroundMirror
from tests.support import opened, tiny_spec


class UnknownKey(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = b"<Error><Code>InvalidAccessKeyId</Code><Message>No such key.</Message></Error>"
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def s3_on_loopback(tmp_path, monkeypatch):
    """With no credentials, and nowhere else to look for any."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "PROFILE", "WEB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    for name in ("RELATIVE", "FULL"):
        monkeypatch.delenv(f"AWS_CONTAINER_CREDENTIALS_{name}_URI", raising=False)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with HTTPServer(("127.0.0.1", 0), UnknownKey) as server:
        monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def test_an_artifact_store_without_good_credentials(tmp_path, s3_on_loopback, monkeypatch):
    uri = sqlite_uri(tmp_path / "server.db")
    with opened(tmp_path / "home", tiny_spec()) as workspace:
        # As a server with --default-artifact-root would make it.
        tags = {mlflow.SWEEP_ID: workspace.header.id, mlflow.FORMAT_TAG: "1"}
        mlflow.connect(uri).create_experiment("tiny", "s3://bucket/sweeps", tags)
        for cause in ("Unable to locate credentials", "InvalidAccessKeyId"):
            refused = pytest.raises(InputError, match=f"(?s){cause}.*--artifacts-destination")
            with refused, BackgroundMirror(workspace, uri, print) as mirror:
                mirror.results()
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
                monkeypatch.setenv(name, "made-up")
            monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
            s3_artifact_repo._cached_get_s3_client.cache_clear()


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_is_refused_before_anything_is_sent(tmp_path, uri):
    with opened(tmp_path, tiny_spec()) as workspace, pytest.raises(InputError, match="by a path"):
        BackgroundMirror(workspace, uri, print)
