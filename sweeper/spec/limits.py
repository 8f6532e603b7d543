"""The most that each count and size of a spec may be, so that a slip is refused before it hangs.

These hold for a spec as it is read, not for a stored sweep, which must always open.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sweeper.errors import InputError
from sweeper.user_code import is_reference

MAX_ARMS = 100
_KEYS_BY_LIMIT = {
    1_024: "kernel_size first_kernel_size primary_kernel_size capsule_kernel_size first_stride "
    "primary_stride pool_after growth max_shift shift size crop",
    10_000: "repeats confirm cpu",
    1_000_000: "epochs batch_size width dense decoder primary_types primary_dim class_dim "
    "capsule_types hidden_capsules hidden_dim capsules recognition_units generation_units",
    10_000_000: "trials",
    10**15: "train_size score_size eval_every keep parallel max_failures max_params",
}
MOST = {key: limit for limit, keys in _KEYS_BY_LIMIT.items() for key in keys.split()}
_AXIS_KEYS = ("min", "max", "vary", "value")
_NAMING_KEYS = ("model", "set", "use")


def check_limits(spec: Mapping[str, Any]) -> None:
    if isinstance(arms := spec.get("arms"), Mapping) and len(arms) > MAX_ARMS:
        raise InputError(
            f"arms: there are {len(arms):,}, and the limit is {MAX_ARMS}. To choose among many "
            "configs, list their values in one arm."
        )
    _check(spec, "", None)


def _check(value: Any, path: str, limit: int | None) -> None:
    if isinstance(value, Mapping):
        # The keywords of a user's own code mean what that code says.
        is_users = any(is_reference(str(value.get(key))) for key in _NAMING_KEYS)
        for key, inner in value.items():
            if key in _AXIS_KEYS:
                _check(inner, path, limit)
            elif key == "training" or not is_users:
                _check(inner, f"{path}.{key}".lstrip("."), MOST.get(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            _check(inner, path, limit)
    elif limit and _exceeds(value, limit):
        raise InputError(f"{path}: {value!s:.40} is over the limit of {limit:,}.")


def _exceeds(value: Any, limit: int) -> bool:
    with suppress(TypeError, ValueError):  # The option itself refuses what is no number.
        return (value if isinstance(value, int) else float(value)) > limit
    return False
