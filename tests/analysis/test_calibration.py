"""How often whole simulated sweeps end in a verdict.

`python -m tests.analysis.test_calibration` prints the table in docs/method.md.
"""

import numpy as np
import pytest

from sweeper.analysis.verdict import compare
from tests.analysis.builders import Study, arm, sweep

SD = 0.01


def verdict_rate(sweeps, *, gap=0.0, configs=(5, 5), seeds=3, confirm=True, spreads=(1, 1, 1, 1)):
    """The share of sweeps with any significant pair. The first arm is better by `gap` SDs.

    An arm's configs are all equally good, so its winner always wins by luck.
    """
    rng = np.random.default_rng(0)
    arms = {f"arm{at}": arm(k=list(range(count))) for at, count in enumerate(configs)}
    repeats = 1 if confirm else seeds
    spec = sweep(arms, confirm=seeds if confirm else 0, repeats=repeats)
    verdicts = 0
    for _ in range(sweeps):
        study = Study(spec)
        for at, (name, count) in enumerate(zip(arms, configs, strict=True)):
            mean, sd = 0.8 + (gap * SD if at == 0 else 0), SD * spreads[at]
            searched = rng.normal(mean, sd, (count, repeats))
            for (k, _), score in np.ndenumerate(searched):
                study.add(name, float(score), {"k": k})
            for score in rng.normal(mean, sd, spec.search.confirm).tolist():
                study.add(name, score, {"k": int(searched.argmax())}, stage="confirm")
        verdicts += compare(study.snapshot()).pairs["significant"].any()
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


if __name__ == "__main__":
    for scenario in [
        {},
        {"configs": (20, 1)},
        {"configs": (5, 5, 5, 5)},
        {"spreads": (4, 1)},
        {"seeds": 5},
        {"configs": (20, 1), "confirm": False},
        {"gap": 3, "confirm": False},
        *({"gap": gap, "seeds": seeds} for seeds in (3, 5, 10) for gap in (1, 2, 3)),
    ]:
        print(f"{verdict_rate(2000, **scenario):6.1%}  {scenario}", flush=True)
