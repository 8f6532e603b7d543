"""Where sweeps are kept and tracked. An argument wins over its environment variable."""

import os
import re
import shlex
from pathlib import Path

from sweeper.errors import InputError

PathLike = str | os.PathLike[str]


def workspace_path(home: PathLike | None = None) -> Path:
    return Path(home or os.environ.get("SWEEPER_HOME") or "sweeper-runs").expanduser().resolve()


def users_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sweeper").expanduser()


def tracking_location(tracking_uri: str | None = None, home: PathLike | None = None) -> str:
    default = sqlite_uri(workspace_path(home) / "mlflow.db")
    return tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or default


def check_uri(uri: str) -> None:
    if uri.startswith("databricks"):
        raise InputError(
            "Databricks can't track a sweep, since its experiments must be named by a path. Give "
            "the tracking URI of another MLflow server, or unset MLFLOW_TRACKING_URI."
        )
    if "://" not in uri.removeprefix("file://"):
        raise InputError(
            "The tracking URI must name an MLflow server or a database, as in "
            f"http://localhost:5000 or sqlite:///mlflow.db; got {uri!r}."
        )


def location_flags(home: PathLike | None, tracking_uri: str | None) -> str:
    """What a further command needs in order to find the same sweep."""
    is_elsewhere = tracking_uri and tracking_uri != tracking_location(None, home)
    flags = {"--home": home, "--tracking-uri": is_elsewhere and redact(tracking_uri)}
    return "".join(f" {flag} {shlex.quote(str(value))}" for flag, value in flags.items() if value)


def sqlite_uri(file: Path) -> str:
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def redact(text: object) -> str:
    """The text without the credentials of any URI in it."""
    text = re.sub(r"(?<=://)[^/\s:@]*:\S*@|(?<=://)[^/\s@]+@", "***@", str(text))
    secret = r"(?i)([?&][\w-]*(?:password|passwd|pwd|token|secret|key|signature)=)[^&\s'\"]+"
    return re.sub(secret, r"\1***", text)


def as_suffix(name: str) -> str:
    """Keeps the files of one setting or metric apart from the others'."""
    return re.sub(r"[^\w.]+", "-", f"-{name}")[:100].rstrip("-")
