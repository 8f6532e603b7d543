import enum
from typing import Literal

import pytest

from sweeper import InputError
from sweeper.user_code import Keywords


class Mode(enum.Enum):
    NEAREST = 0


def part(
    images,
    radius,
    slope: float | None = None,
    limit: "float | None" = 0.5,
    units: int = 16,
    bias=True,
    rate=0,
    norm: str | None = "batch",
    pool: Literal["max", "none"] = "max",
    sizes=(1, 2),
    mode=Mode.NEAREST,
): ...


KEYWORDS = Keywords(part, positional=1)


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("slope", 1, 1.0),
        ("limit", "none", None),
        ("limit", 2, 2.0),
        ("units", 1e2, 100),
        ("bias", "off", False),
        ("rate", 1.0, 1.0),
        ("norm", "none", None),
        ("norm", "off", "off"),
        ("pool", "none", "none"),
        ("sizes", [3, 4], (3, 4)),
        ("mode", "nearest", Mode.NEAREST),
    ],
)
def test_a_value_takes_its_keywords_type(key, written, meant):
    value = KEYWORDS.arguments(KEYWORDS.check({"radius": 1, key: written}))[key]
    assert value == meant and type(value) is type(meant)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "a.radius: this key is required"),
        ({"unit": 1}, "a.unit: unknown key. Did you mean 'units'"),
        ({"images": 1}, "a.images: Sweeper passes this"),
        ({"units": 0.5}, "a.units: should be a whole number; got 0.5"),
        ({"slope": "steep"}, "a.slope: should be a number"),
        ({"pool": "mean"}, "a.pool: should be 'max' or 'none'"),
    ],
)
def test_a_wrong_keyword_is_named(values, complaint):
    with pytest.raises(InputError, match=complaint):
        KEYWORDS.check(values, "a")
