"""The verdict at each level of a shift."""

import numpy as np
import pytest

from sweeper.errors import InputError
from sweeper.results import Results
from sweeper.verdict.verdict import compare
from sweeper.vision.sections.levels import by_level
from tests.analysis.builders import METRICS, Study, sweep

LEVELS = [f"test/rotated/{at}" for at in range(1, 13)]


def scored(rng, leads=(0,) * 12):
    """`a` leads by that much at each level."""
    entry = {"set": "rotated", "name": "rotated", "degrees": list(range(1, 13))}
    metrics = [*METRICS, "test/rotated/worst", *LEVELS]
    study = Study(sweep(metrics=metrics, score=[entry]))
    for name in "ba":
        study.add(name, 0.9)
        for repeat in range(3):
            scores = rng.normal(0.6 + (name == "a") * np.array(leads), 0.005).tolist()
            own = dict(zip(LEVELS, scores, strict=True))
            study.add(name, 0.7 + (name == "b") / 10, stage="confirm", repeat=repeat, metrics=own)
    return study.snapshot()


def sheet_of(snapshot):
    return by_level(snapshot, snapshot.verdict_metric).sheets[0]


def test_each_level_has_its_verdict_and_a_gap_keeps_the_main_verdicts_sign():
    sheet = sheet_of(scored(np.random.default_rng(0), [-0.3, *[0] * 10, 0.3]))
    assert sheet.table.columns == ["Level", "Verdict", "b − a"]
    assert [row[0] for row in sheet.table.rows] == LEVELS
    assert [row[1] for row in sheet.table.rows] == [
        *("b beats a", *["No difference detected between a and b"] * 10, "a beats b")
    ]
    assert sheet.frame["difference"][[0, 11]].tolist() == pytest.approx([0.3, -0.3], abs=0.02)


def test_many_levels_make_no_false_verdict():
    """One by one, these levels would give a false verdict in about a third of the sweeps."""
    rng = np.random.default_rng(0)
    assert sum(sheet_of(scored(rng)).frame["significant"].any() for _ in range(40)) <= 3
    snapshot = scored(rng)
    together, alone = sheet_of(snapshot).frame.loc[0], compare(snapshot, LEVELS[0]).pairs.loc[0]
    assert together["high"] - together["low"] > 1.9 * (alone["high"] - alone["low"])


def test_the_worst_level_has_no_confusions():
    with pytest.raises(InputError, match="Name the whole, test/rotated,"):
        Results(scored(np.random.default_rng(0))).confusion("test/rotated/worst")
