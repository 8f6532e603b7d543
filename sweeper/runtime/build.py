"""Tells two copies of Sweeper apart, even where they have the same version number."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path


@functools.cache
def build_id() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("[!.]*.py")):
        digest.update(path.read_text(encoding="utf-8").encode())
    return f"{version('robustness-sweeper')} (code {digest.hexdigest()[:8]})"
