"""From an arm that varies options to its contestants, one for each combination of values."""

import json
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.axes import with_keywords
from sweeper.spec.components import component_of
from sweeper.spec.search import Design
from sweeper.spec.space import Point, Space, Varied
from sweeper.user_code import is_well_formed

MAX_CONTESTANTS = 256
"""Of one arm."""
MAX_IN_ALL = 1_024
_WORDS = {"null": "none", "true": "on", "false": "off"}


def varied_axes(space: Space) -> dict[str, Varied]:
    return {key: axis for key, axis in space.searched.items() if isinstance(axis, Varied)}


def expand_all(arms: dict[str, Space], design: Design) -> dict[str, Space]:
    contestants: dict[str, Space] = {}
    for name, arm in arms.items():
        contestants |= expand(name, arm, design)
        if len(contestants) > MAX_IN_ALL:
            raise InputError(
                f"arms: their varied values make more than {MAX_IN_ALL:,} contestants, which is "
                "the limit. Vary fewer, or set `search.design: one_at_a_time`."
            )
    return contestants


def expand(name: str, space: Space, design: Design) -> dict[str, Space]:
    """By name, with the base first. An arm that varies nothing is its own only contestant."""
    varied = varied_axes(space)
    tuned = {key: axis for key, axis in space.searched.items() if key not in varied}
    studied = space.model_copy(update={"searched": varied})
    count = studied.size if design == "full" else len(list(studied.ablations()))
    if count > MAX_CONTESTANTS:
        raise InputError(
            f"arms.{name}: its varied values make {count:,} contestants, and the limit is "
            f"{MAX_CONTESTANTS}. Vary fewer, or set `search.design: one_at_a_time`."
        )
    contestants = {
        contestant_name(name, point): with_keywords(
            space.model_copy(update={"fixed": point | space.fixed, "searched": tuned}), point
        )
        for point in (studied.grid() if design == "full" else studied.ablations())
    }
    if len(contestants) < count:
        raise InputError(f"arms.{name}: two values under one `vary` read alike. Keep one.")
    return contestants


def contestant_name(arm: str, varied: Point) -> str:
    """Stored trials name their contestant, and seeds derive from it, so this never changes."""
    settings = (f"{key.removeprefix('training.')}={spelled(varied[key])}" for key in sorted(varied))
    return f"{arm}[{','.join(settings)}]" if varied else arm


def spelled(value: Any) -> str:
    if isinstance(value, dict) and "use" in value:
        name, keywords = component_of(value)
        return f"{name}({','.join(f'{key}={spelled(keywords[key])}' for key in sorted(keywords))})"
    if isinstance(value, dict) and value.keys() == {"min", "max"} | (value.keys() & {"log"}):
        return f"{value['min']}..{value['max']}{':log' if value.get('log') else ''}"
    text = json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    is_plain = isinstance(value, str) and (value.isidentifier() or is_well_formed(value))
    return value if is_plain else _WORDS.get(text, text)
