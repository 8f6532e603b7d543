"""Telling MLflow's refusals, which waiting won't heal, from its outages."""

import re
import ssl
import traceback
from collections.abc import Iterator
from urllib.parse import urlsplit

import requests

from sweeper.record.locations import redact
from sweeper.tracking.database import has_other_schema

_LOGIN = "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
_ADDRESS = "Check that the tracking URI is the address of MLflow itself."
_ADVICE = {
    401: _LOGIN,
    403: f"It takes a login that may write there. {_LOGIN}",
    405: _ADDRESS,
    407: "Give the proxy its login, in HTTP_PROXY or HTTPS_PROXY.",
    413: "Raise the limit on a request's size, which in nginx is client_max_body_size.",
}
# Database drivers have no common class for these.
_BAD_LOGIN = re.compile(
    r"authentication failed|no password supplied|Access denied for user|no pg_hba\.conf entry"
    r'|(database|role) "[^"]*" does not exist|Unknown database|file is not a database'
)
# Nor have the cloud stores, whose libraries may not be installed.
_NO_CLOUD_LOGIN = re.compile(
    r"(No|Partial|Default)CredentialsError|ProfileNotFound|ClientAuthenticationError|AccessDenied"
    r"|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|NoSuchBucket"
)


def refusal(uri: str, error: Exception) -> str | None:
    """What is wrong and what to do about it; None if the error may pass by itself."""
    advice = _advice(uri, error)
    return advice and f"MLflow at {redact(uri)} can't be used: {summarise(error)}\n{advice}"


def is_rejection(error: Exception) -> bool:
    """Whether MLflow, or a proxy, objects to what one request holds."""
    response = _response(error)
    is_invalid = getattr(error, "error_code", "") == "INVALID_PARAMETER_VALUE"
    return is_invalid or (response is not None and response.status_code in (400, 403, 413))


def summarise(error: Exception) -> str:
    """The server's answer, or the root of one of MLflow's long chains, without credentials."""
    if (response := _response(error)) is not None and not response.ok:
        text = f"HTTP {response.status_code}: {re.sub('<[^>]*>', ' ', response.text)}"
    else:
        *_, root = _causes(error)
        text = f"{type(root).__name__}: {root}"
    return redact(" ".join(text.split()))[:300]


def _advice(uri: str, error: Exception) -> str | None:
    if (response := _response(error)) is not None:
        status, kind = response.status_code, response.headers.get("Content-Type", "")
        if status == 403 and "Invalid Host header" in response.text:
            host = urlsplit(uri).netloc.rpartition("@")[2]
            return f"Start the server with {host} among its --allowed-hosts."
        if status == 200 and "html" in kind:
            return f"It answers with a web page, perhaps to log in. {_ADDRESS} {_LOGIN}"
        return _ADDRESS if status in (400, 404) and "json" not in kind else _ADVICE.get(status)
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "Name its certificate in MLFLOW_TRACKING_SERVER_CERT_PATH."
        if isinstance(cause, ModuleNotFoundError):
            return f"Install the package that provides {cause.name}."
        if _NO_CLOUD_LOGIN.search(f"{type(cause).__name__} {cause}"):
            return (
                "Its clients write artifacts to a cloud store themselves. Give this machine "
                "credentials for that, or start the server with --artifacts-destination."
            )
        if has_other_schema(cause):
            return "Back the database up and run `mlflow db upgrade` on it, or install its MLflow."
        if _BAD_LOGIN.search(str(cause)) or "Unsupported" in type(cause).__name__:
            return "Check the tracking URI."
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _response(error: Exception) -> requests.Response | None:
    """MLflow's errors drop the HTTP status, but the frame that raised one has the response."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    values = frames[-1].f_locals.values() if frames else ()
    return next((value for value in values if isinstance(value, requests.Response)), None)
