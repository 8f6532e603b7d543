import pytest

from sweeper.cli.leaderboard import print_conclusion
from sweeper.errors import SweeperError
from sweeper.results import Results
from tests.analysis.builders import Study, sweep


def test_the_leaderboard_warns_of_each_arm_that_lost_trials_and_of_no_other(capsys):
    study = Study(sweep(["whole", "unconfirmed", "lost", "broken"], confirm=2))
    for arm, second in {"whole": "complete", "unconfirmed": "failed"}.items():
        study.add(arm, 0.9)
        study.add(arm, 0.9, stage="confirm")
        study.add(arm, 0.9, stage="confirm", repeat=1, state=second)
    study.add("lost", 0.1, state="diverged")
    study.add("lost", 0.1, state="interrupted")
    study.add("broken", 0.1, state="diverged")
    with pytest.raises(SweeperError, match=r"^Every trial of broken diverged.*\nTo look into it"):
        print_conclusion(Results(study.snapshot()), with_report=False, location_flags="")
    assert capsys.readouterr().err.splitlines() == [
        "Warning: 1 of unconfirmed's confirmations failed. Running the sweep again retries them.",
        "Warning: no config of lost completed. `sweeper trials study` says why.",
    ]
