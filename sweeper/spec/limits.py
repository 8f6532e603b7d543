"""The most that each count and size of a spec may be, so that a slip is refused before it hangs.

These hold for a spec as it is read, not for a stored sweep, which must always open.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sweeper.errors import InputError
from sweeper.user_code import is_reference

MAX_ARMS = 100
MOST = {
    **dict.fromkeys(["repeats", "confirm", "cpu"], 10_000),
    "trials": 10_000_000,
    **dict.fromkeys(["keep", "parallel", "max_failures", "max_params"], 10**15),
}
"""Of the blocks that every sweep has. A trainer has limits of its own."""
_AXIS_KEYS = ("min", "max", "vary", "value")


def check_sweep_limits(spec: Mapping[str, Any]) -> None:
    if isinstance(arms := spec.get("arms"), Mapping) and len(arms) > MAX_ARMS:
        raise InputError(
            f"arms: there are {len(arms):,}, and the limit is {MAX_ARMS}. To choose among many "
            "configs, list their values in one arm."
        )
    for block in ("search", "resources"):
        settings = dict(spec[block]) if isinstance(spec.get(block), Mapping) else {}
        settings.pop("start_from", None)  # It holds arms, which their trainers read.
        check_limits(settings, MOST, block)


def check_limits(written: Any, most: Mapping[str, int], path: str, named_by: str = "use") -> None:
    """Where the key `named_by` names the user's code, the keywords beside it have no limits."""

    def check(value: Any, path: str, limit: int | None) -> None:
        if isinstance(value, Mapping):
            for key, inner in value.items():
                if key in _AXIS_KEYS:
                    check(inner, path, limit)
                elif not is_reference(str(value.get(named_by))):
                    check(inner, f"{path}.{key}", most.get(key))
        elif isinstance(value, list | tuple):
            for inner in value:
                check(inner, path, limit)
        elif limit and _exceeds(value, limit):
            raise InputError(f"{path}: {value!s:.40} is over the limit of {limit:,}.")

    check(written, path, None)


def _exceeds(value: Any, limit: int) -> bool:
    with suppress(TypeError, ValueError):  # The option itself refuses what is no number.
        return (value if isinstance(value, int) else float(value)) > limit
    return False
