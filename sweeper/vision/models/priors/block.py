"""How the `priors` block joins the options of a family, which knows nothing of it."""

import functools
from collections.abc import Mapping
from typing import Any, Self

from sweeper.spec.options import Options
from sweeper.vision.models.model import Family
from sweeper.vision.models.own.signature import CustomOptions
from sweeper.vision.models.priors.prior_options import Priors

KEY = "priors"
_OF_AN_AXIS = {"value", "vary", "min", "max"}


def split_priors(family: Family, given: Mapping[str, Any]) -> tuple[dict[str, Any], Priors]:
    """The family's own options, and the priors."""
    others, value = dict(given), given.get(KEY)
    keys = value.keys() if isinstance(value, Mapping) else set()
    if _is_a_keyword(family, given) and not (keys and keys <= Priors.model_fields.keys()):
        return others, Priors()
    return others, Priors.parse(others.pop(KEY, None), KEY)


def options_with_priors(family: Family, written: Mapping[str, Any]) -> type[Options]:
    """All that an arm may set outside `training`. `written` is the arm, as a spec has it."""
    value = written.get(KEY)
    if _is_a_keyword(family, written) and (not isinstance(value, dict) or _OF_AN_AXIS & set(value)):
        return family.options
    return _extended(family.options)


def _is_a_keyword(family: Family, given: Mapping[str, Any]) -> bool:
    """Whether the user's constructor takes `priors`. It then gets any value but a block of ours."""
    if not issubclass(family.options, CustomOptions):
        return False
    signature = family.options._signature
    return KEY in signature.names or (signature.takes_any and KEY in given)


@functools.cache
def _extended(options: type[Options]) -> type[Options]:
    class Extended(options):  # type: ignore[valid-type, misc]
        priors: Priors = Priors()

        def canonical(self) -> Self:
            return super().canonical().model_copy(update={KEY: self.priors.canonical()})

        def _is_field(self, key: str) -> bool:
            """Beside the block, a constructor's own `priors` goes under `options`."""
            return key != KEY and super()._is_field(key)

    return Extended
