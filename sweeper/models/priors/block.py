"""How the `priors` block joins the options of a family, which knows nothing of it."""

import functools
from collections.abc import Mapping
from typing import Any, Self

from sweeper.models.model import Family
from sweeper.models.own.signature import CustomOptions
from sweeper.models.priors.prior_options import Priors
from sweeper.options import Options

KEY = "priors"
_OF_AN_AXIS = {"value", "vary", "min", "max"}


def split_priors(family: Family, given: Mapping[str, Any]) -> tuple[dict[str, Any], Priors]:
    """The family's own options, and the priors."""
    others = dict(given)
    if _is_a_keyword(family, given):
        return others, Priors()
    return others, Priors.parse(others.pop(KEY, None), KEY)


def options_with_priors(family: Family, written: Mapping[str, Any]) -> type[Options]:
    """All that an arm may set outside `training`. `written` is the arm, as a spec has it."""
    return family.options if _is_a_keyword(family, written) else _extended(family.options)


def _is_a_keyword(family: Family, given: Mapping[str, Any]) -> bool:
    """Whether `priors` is for the user's constructor, which names it or takes any keyword."""
    if not issubclass(family.options, CustomOptions):
        return False
    signature, value = family.options._signature, given.get(KEY, {})
    is_block = isinstance(value, Mapping) and not value.keys() & _OF_AN_AXIS
    return KEY in signature.names or (signature.takes_any and not is_block)


@functools.cache
def _extended(options: type[Options]) -> type[Options]:
    class Extended(options):  # type: ignore[valid-type, misc]
        priors: Priors = Priors()

        def canonical(self) -> Self:
            return super().canonical().model_copy(update={KEY: self.priors.canonical()})

    return Extended
