"""How often whole simulated sweeps end in a verdict.

`python -m tests.analysis.test_calibration` prints the table in docs/method.md.
"""

import numpy as np
import pytest

from sweeper.verdict.judge import Judge
from tests.analysis.builders import Study, arm, sweep

SD = 0.01


def verdict_rate(sweeps, **scenario):
    return verdict_rates(sweeps, **scenario)[0]


def verdict_rates(sweeps, *, gap=0.0, configs=(5, 5), seeds=3, confirm=True, spreads=(1,) * 12):
    """The share of sweeps with any significant pair, and the same by `configs_low` and `_high`.

    The first arm is better by `gap` SDs, and then it is the share of its pairs. An arm's configs
    are all equally good, so its winner always wins by luck.
    """
    rng = np.random.default_rng(0)
    arms = {f"arm{at}": arm(k=list(range(count))) for at, count in enumerate(configs)}
    repeats = 1 if confirm else seeds
    spec = sweep(arms, confirm=seeds if confirm else 0, repeats=repeats)
    verdicts = np.zeros(2)
    for _ in range(sweeps):
        study = Study(spec)
        for at, (name, count) in enumerate(zip(arms, configs, strict=True)):
            mean, sd = 0.8 + (gap * SD if at == 0 else 0), SD * spreads[at]
            searched = rng.normal(mean, sd, (count, repeats))
            for (k, _), score in np.ndenumerate(searched):
                study.add(name, float(score), {"k": k})
            for score in rng.normal(mean, sd, spec.search.confirm).tolist():
                study.add(name, score, {"k": int(searched.argmax())}, stage="confirm")
        judge = Judge(study.snapshot(), spec.metric("test/affnist"))
        pairs = [weights for weights in judge.asked if not gap or "arm0" in weights]
        found = [[of(w).excludes_zero for w in pairs] for of in (judge.interval, judge.of_configs)]
        verdicts += np.mean(found, axis=1) if gap else np.any(found, axis=1)
    return verdicts / sweeps


@pytest.mark.parametrize(
    "scenario",
    [{"configs": (20, 1)}, {"configs": (2, 2, 2, 2)}, {"configs": (20, 1), "confirm": False}],
    ids=["one arm tuned more", "four arms", "no confirmations"],
)
def test_equal_arms_rarely_get_a_verdict(scenario):
    assert verdict_rate(300, **scenario) <= 0.055


def test_a_gap_of_three_sds_is_usually_found():
    assert 0.6 < verdict_rate(200, gap=3) < 0.8


def test_sharing_variance_and_stepping_down_win_power_among_many_arms():
    now, unshared = verdict_rates(60, gap=4, configs=(1,) * 8)
    assert now > 0.6 and now > 2 * unshared


def test_one_noisy_arm_is_not_taken_for_as_quiet_as_the_others():
    assert verdict_rate(300, configs=(1,) * 6, spreads=(4, 1, 1, 1, 1, 1)) <= 0.08


if __name__ == "__main__":
    for scenario in [
        *({"configs": (1,) * arms} for arms in (2, 4, 12)),
        *({"configs": (1,) * arms, "spreads": (4,) + (1,) * 11} for arms in (2, 4, 12)),
        {"configs": (20, 1), "confirm": False},
        {"gap": 3, "confirm": False},
        *({"configs": (1,) * arms, "gap": gap} for arms in (2, 4, 12) for gap in (2, 4, 6)),
    ]:
        now, unshared = verdict_rates(1000, **scenario)
        print(f"{now:6.1%} {unshared:6.1%}  {scenario}", flush=True)
