from sweeper.cli.leaderboard import print_conclusion
from sweeper.results import Results
from tests.analysis.builders import Study, sweep


def test_the_leaderboard_warns_of_each_arm_that_lost_trials_and_of_no_other(capsys):
    study = Study(sweep(["whole", "unconfirmed", "lost"], confirm=2))
    for arm, second in {"whole": "complete", "unconfirmed": "failed"}.items():
        study.add(arm, 0.9)
        study.add(arm, 0.9, stage="confirm")
        study.add(arm, 0.9, stage="confirm", repeat=1, state=second)
    study.add("lost", 0.1, state="diverged")
    print_conclusion(Results(study.snapshot()), with_report=False, location_flags="")
    assert capsys.readouterr().err.splitlines() == [
        "Warning: 1 of unconfirmed's confirmations failed. Running the sweep again retries them.",
        "Warning: no config of lost completed. `sweeper trials study` says why.",
    ]
