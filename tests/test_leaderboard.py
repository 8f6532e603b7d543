import pytest

from sweeper.cli.leaderboard import print_conclusion
from sweeper.errors import SweeperError
from sweeper.results import Results
from tests.analysis.builders import Study, arm, sweep, vary, varying


def test_the_leaderboard_warns_of_each_arm_that_lost_trials_and_of_no_other(capsys):
    study = Study(sweep(["whole", "unconfirmed", "lost", "broken"], confirm=2))
    for name, second in {"whole": "complete", "unconfirmed": "failed"}.items():
        study.add(name, 0.9)
        study.add(name, 0.9, stage="confirm")
        study.add(name, 0.9, stage="confirm", repeat=1, state=second)
    study.add("lost", 0.1, state="diverged")
    study.add("lost", 0.1, state="interrupted")
    study.add("broken", 0.1, state="diverged")
    with pytest.raises(SweeperError, match=r"^Every trial of broken diverged.*\nTo look into it"):
        print_conclusion(Results(study.snapshot()), with_report=False, location_flags="")
    assert capsys.readouterr().err.splitlines() == [
        "Warning: 1 of unconfirmed's confirmations failed. Running the sweep again retries them.",
        "Warning: no config of lost completed. `sweeper trials study` says why.",
    ]


def test_the_leaderboard_names_varied_values_and_counts_diverged_seeds(capsys):
    study = Study(varying({"a": arm(head=vary("flat", "pooled"))}))
    study.confirm("a[head=flat]", [0.8, 0.8, 0.8]).confirm("a[head=pooled]", [0.9, 0.9])
    study.add("a[head=pooled]", 0.9, stage="confirm", repeat=2, state="diverged")
    print_conclusion(Results(study.snapshot()), with_report=False, location_flags="")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("a-")]
    assert {row[-1]: row[3] for row in rows} == {"[head=flat]": "80.00%", "[head=pooled]": "60.00%"}
