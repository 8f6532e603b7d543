import re

import pytest

from sweeper.errors import InputError
from sweeper.spec.contestants import MAX_IN_ALL, expand_all
from sweeper.spec.document import overridden
from sweeper.spec.limits import MAX_ARMS, MOST
from sweeper.spec.options import Options
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Range
from sweeper.vision.spec.arms import LIMITS, resolve_arm
from tests.support import ROOT, tiny_spec, toy_arm
from tests.toy_models import Linear


def kinds(base=Options):
    for kind in base.__subclasses__():
        yield from [kind, *kinds(kind)] if kind.__module__.startswith("sweeper.") else ()


def test_every_count_and_size_has_a_limit_that_the_manual_states():
    rows = re.findall(r"^\| (`.+`) \| ([\d,]+) \|$", (ROOT / "docs/spec.md").read_text(), re.M)
    stated = {key: int(most.replace(",", "")) for keys, most in rows for key in keys.split("`")}
    assert (MOST | LIMITS).items() <= stated.items()
    for kind in set(kinds()) - {Range}:
        for key, field in kind.model_fields.items():
            if re.search(r"\bint\b", str(field.annotation)) and key not in ("seed", *MOST, *LIMITS):
                most = next((rule.le for rule in field.metadata if hasattr(rule, "le")), None)
                # A handful of choices, such as the severities, is stated with its option.
                assert most and (most <= 5 or stated.get(key) == most), (kind, key)


@pytest.mark.parametrize(
    "setting",
    [
        "search.trials=1e12",
        "search.repeats='1000000'",
        "search.confirm=1e9",
        f"training.epochs={'9' * 400}",
        "arms.cnn.width={min: 1, max: 1e12}",
        "arms.cnn.kernel_size={vary: [3, 1e6]}",
        "arms.cnn.dense={value: [10, 1e10]}",
        "arms.own.training.batch_size=[32, 1e10]",
        "data.shift=1e9",
        "resources.cpu=1e9",
    ],
    ids=lambda setting: setting.partition("=")[0],
)
def test_a_count_beyond_its_limit_is_refused_by_its_path(setting):
    spec = tiny_spec()
    spec["arms"]["own"] = toy_arm()
    with pytest.raises(InputError, match=rf"^{setting.partition('=')[0]}: .* over the limit of"):
        resolve(overridden(spec, [setting]))


def test_too_many_arms_are_refused_before_any_is_read():
    arms = {f"a{number}": {"model": "no_such_module:Net"} for number in range(MAX_ARMS + 1)}
    with pytest.raises(InputError, match=r"^arms: there are 101, and the limit is 100\."):
        resolve(tiny_spec(arms=arms))


def test_too_many_contestants_in_all_are_refused():
    arm = resolve_arm({"model": "cnn", "width": {"vary": list(range(1, 257))}}, {}, "a")
    assert len(expand_all(dict.fromkeys("abcd", arm), "full")) == MAX_IN_ALL
    with pytest.raises(InputError, match="more than 1,024 contestants"):
        expand_all(dict.fromkeys("abcde", arm), "full")


class Scaled(Linear):
    def __init__(self, image_size, classes, size=1):
        super().__init__(image_size, classes)


def test_a_users_keyword_and_an_arms_name_have_no_limit():
    arms = {"size": {"model": f"{__name__}:Scaled", "size": 5000}, "crop": toy_arm(pause=0.0)}
    assert resolve(tiny_spec(arms=arms)).contestants["size"].fixed["size"] == 5000
