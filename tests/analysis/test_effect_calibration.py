"""How often simulated sweeps find effects, dependences and equality.

`python -m tests.analysis.test_effect_calibration` prints the tables in docs/method.md.
"""

from collections import Counter

import numpy as np
import pytest

from sweeper.record.precision import plan_for_margin
from sweeper.verdict.effects import effects
from sweeper.verdict.judge import Judge
from tests.analysis.builders import Study, arm, vary, varying

SD = 0.01


def rates(sweeps, values=(2,), truth=lambda *options: 0, noise=lambda *options: 1, **search):
    """The shares of sweeps with any significant effect, any dependence, and only equal effects.

    `truth` and `noise` give a contestant's mean and spread, in SDs, from its varied values.
    """
    rng, found = np.random.default_rng(0), Counter()
    options = {f"o{at}": vary(*range(count)) for at, count in enumerate(values)}
    sweep = varying({"a": arm(**options)}, **search)
    for _ in range(sweeps):
        study, draws = Study(sweep), {}
        for name, contestant in sweep.contestants.items():
            mean, sd = (SD * of(*contestant.fixed.values()) for of in (truth, noise))
            draws[name] = rng.normal(0.5 + mean, sd, sweep.search.max_confirm).tolist()
            study.confirm(name, draws[name][: sweep.search.confirm])
        seeds = sweep.search.confirm
        if sweep.search.margin:
            seeds, study = plan_for_margin(study.snapshot()).seeds, Study(sweep)
            for name in sweep.contestants:
                study.confirm(name, draws[name][:seeds])
        frame = effects(Judge(study.snapshot(), sweep.metric("test/affnist")))
        found["significant"] += frame.significant.any()
        found["over seeds alone"] += ((frame.configs_low > 0) | (frame.configs_high < 0)).any()
        found["dependence"] += frame.depends_on.map(bool).any()
        found["equal"] += frame.equal.all()
        found["seeds"] += seeds
    return {key: count / sweeps for key, count in found.items()}


@pytest.mark.parametrize(
    "scenario",
    [{"values": (2, 2, 2)}, {"values": (3, 2), "design": "one_at_a_time"}, {"margin": 3 * SD}],
    ids=["full", "one at a time", "margin"],
)
def test_options_without_effect_rarely_get_a_verdict(scenario):
    found = rates(1000 if scenario.get("values") == (2, 2, 2) else 300, **scenario)
    assert max(found["significant"], found["dependence"]) <= 0.055


def test_a_gap_the_size_of_the_margin_is_found_and_rarely_called_equal():
    found = rates(200, truth=lambda x: 3 * x, margin=3 * SD)
    assert found["significant"] > 0.9
    assert found["equal"] <= 0.05


if __name__ == "__main__":
    scenarios = {
        "one option, no effect": {},
        "five values": {"values": (5,)},
        "2×2×2, full": {"values": (2, 2, 2)},
        "2×2×2, one at a time": {"values": (2, 2, 2), "design": "one_at_a_time"},
        "2×2, one value four times as noisy": {"values": (2, 2), "noise": lambda x, y: 1 + 3 * x},
        "2×2×2, full, 2 sd": {"values": (2, 2, 2), "truth": lambda x, y, z: 2 * x},
        "2×2×2, one at a time, 2 sd": {
            **{"values": (2, 2, 2), "design": "one_at_a_time"},
            "truth": lambda x, y, z: 2 * x,
        },
        "2×2, 4 sd at one value only": {"values": (2, 2), "truth": lambda x, y: 4 * x * y},
        "margin 2 sd, no gap, one four times as noisy": {
            "margin": 2 * SD,
            "noise": lambda x: 1 + 3 * x,
        },
        **{
            f"margin {margin} sd, gap {gap} sd": {
                "margin": margin * SD,
                "truth": lambda x, g=gap: g * x,
            }
            for margin in (1, 2, 4)
            for gap in (0, margin)
        },
    }
    for name, scenario in scenarios.items():
        shares = (f"{key} {share:.3f}" for key, share in rates(1000, **scenario).items())
        print(name, *shares, sep="  ", flush=True)
