"""Running a sweep again by its name, with the spec that its workspace holds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.document import (
    Source,
    Written,
    overridden,
    read_spec,
    read_written,
    shipped_specs,
)
from sweeper.user_code.references import check_trusted, references_in

_FOR_ONE_COMMAND = ("resources", "probes", "time_limit", "trial_timeout", "stall_timeout")


def read_given_or_stored(
    source: Source, overrides: Iterable[str], home: Path, trust_code: bool
) -> Written:
    """A name stands for a file, or else a stored sweep, or else a shipped spec."""
    names = [path.parent.name for path in home.glob("sweeps/*/journal")]
    if not isinstance(source, str) or source not in names or Path(source).is_file():
        return read_written(source, overrides)

    from sweeper.record.workspace import read_stored

    stored, overrides = read_stored(home, source), list(overrides)
    shipped = read_written(source, overrides) if source in shipped_specs() else None
    # A new name, or a sweep without trials, gets the shipped spec as it is today.
    if stored is None or (shipped and not (stored.has_begun and shipped.spec["name"] == source)):
        return read_written(source, overrides)
    spec = stored.header.written or stored.sweep.as_spec()
    check_trusted(references_in(spec) - references_in(shipped.spec if shipped else {}), trust_code)
    arms = map(stored.sweep.arm, stored.sweep.arm_names)
    if not trust_code and (commands := {arm.target for arm in arms if arm.kind == "command"}):
        raise InputError(
            f"This would run {', '.join(map(repr, sorted(commands)))}, which the stored sweep "
            "names. If you trust that command, pass trust_code=True (or --trust-code)."
        )
    if shipped is None:
        return read_written(spec, overrides)
    today = read_spec(source)
    search = _with_limits(spec.get("search") or {}, today.get("search", {}))
    spec = _with_limits(spec, today) | {"search": search}
    return Written(overridden(spec, overrides), overrides, source)


def _with_limits(stored: dict[str, Any], shipped: dict[str, Any]) -> dict[str, Any]:
    """What an earlier command set for itself alone goes back to the shipped value."""
    lasting = {key: value for key, value in stored.items() if key not in _FOR_ONE_COMMAND}
    return lasting | {key: value for key, value in shipped.items() if key in _FOR_ONE_COMMAND}
