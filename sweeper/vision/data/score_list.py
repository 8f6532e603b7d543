"""`data.score` as people write it: from its entries to checked sets, levels and groups."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from sweeper.errors import suggest
from sweeper.spec.options import Options
from sweeper.vision.data.catalog import SCORED_SETS, read_set
from sweeper.vision.data.shifts.groups import Group, Levels
from sweeper.vision.data.shifts.shift import Shift
from sweeper.vision.suite import GROUP, SHIPPED_GROUP, Suite, listed_options


def read_entry(entry: Any) -> Shift:
    if not isinstance(entry, Mapping):
        return read_single(entry)
    kind = entry.get("set", entry.get("name"))
    if kind == GROUP or ("of" in entry and "set" not in entry):
        return Group.model_validate({**entry, "set": GROUP})
    if isinstance(kind, list | tuple):
        raise ValueError("`set` takes one name. To join sets, write {name: NAME, of: [...]}.")
    if listed_options(entry) and str(kind).lower() != SHIPPED_GROUP:
        return Levels.read(entry, read_single)
    return read_single(entry)


def read_single(entry: Any) -> Shift:
    return read_set(entry, SCORED_SETS)


class _Added(Options):
    score: Annotated[Shift, BeforeValidator(read_entry)]


def read_added(entry: Any) -> Shift:
    """One entry, given outside a spec. Raises an InputError."""
    return _Added.parse({"score": entry}, "data").score


def suite_of(score: Iterable[Shift]) -> Suite:
    return Suite(entry.model_dump(mode="json") for entry in score)


def with_members(score: tuple[Shift, ...]) -> tuple[Shift, ...]:
    """The entries, then the built-in sets that only a group names. Raises a ValueError."""
    wanted = [name for entry in score if entry.set == GROUP for name in entry.model_dump()["of"]]
    for name in sorted(wanted, key=lambda name: name != SHIPPED_GROUP):
        known = suite_of(score).entries
        if name in known:
            continue
        if name not in SCORED_SETS or "path" in SCORED_SETS[name].model_fields:
            hint = suggest(name, [*known, *SCORED_SETS])
            raise ValueError(f"a group names {name!r}, and no set is called that. {hint}")
        score += (read_single({"set": name}),)
    _check(suite_of(score))
    return score


def _check(suite: Suite) -> None:
    for name in suite.repeated:
        if name == "clean":
            raise ValueError("the name 'clean' is taken by the set that is always scored.")
        raise ValueError(f"two sets are called {name!r}; give each its own `name`.")

    def descend(name: str, above: tuple[str, ...]) -> None:
        if name in above:
            raise ValueError(f"the group {name!r} contains itself.")
        for member in suite.members.get(name, ()):
            descend(member, (*above, name))

    for name in suite.members:
        descend(name, ())
