from itertools import product

import pytest

from sweeper.cli import queries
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


def test_both_tables_say_which_search_and_varied_value_a_row_has(capsys, monkeypatch):
    study = Study(varying({"a": arm(head=vary("flat", "pooled"))}, searches=2))
    for search, name in product(range(2), ("a[head=flat]", "a[head=pooled]")):
        study.add(name, 0.9, search=search)
    expected = {trial.key: (str(trial.search), trial.contestant[1:]) for trial in study.trials}

    print_conclusion(Results(study.snapshot()), with_report=False, location_flags="")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if " a-" in line]
    assert rows and all(expected[row[1]] == (row[0], row[-1]) for row in rows)

    monkeypatch.setattr(queries, "load_snapshot", lambda *arguments: study.snapshot())
    queries.trials("study")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("a-")]
    assert {row[0]: (row[1], row[-1]) for row in rows} == expected
